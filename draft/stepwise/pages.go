package stepwise

import (
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/paging"
)

const (
	pageSlots = paging.Slots
	// Slot t pairs token t with the target's state at position t−1, so slot 0 stays empty. A page then depends on no
	// token beyond its own, and texts that start alike can share it.
	firstSlot = 1
	// This many buffers of each kind are kept, so that steady rounds and new sessions need not ask the device.
	spareBuffers = 16
)

// A page starts as the target's captures. When a draft first needs it, those become states, and the states keys and
// values. The states are kept, since a fork pairs its last one with another token.
type page struct {
	tokens           [pageSlots]int32
	taps, states, kv backend.Buffer // taps is nil once all are fused
	fused, stored    int            // the leading slots that states and kv have
}

// pageStore is the paging.Store of a drafter's pages, which get each buffer when they first need it.
type pageStore struct {
	taps, states, kv paging.Pool
	width, hidden    int // of a slot's captures and of its state
}

func newPageStore(device backend.Backend, layout backend.KVLayout, width, hidden int) *pageStore {
	pool := func(bytes int) paging.Pool { return paging.Pool{Device: device, Bytes: bytes, Spares: spareBuffers} }
	const rowsBytes = pageSlots * backend.ElementBytes
	return &pageStore{pool(width * rowsBytes), pool(hidden * rowsBytes), pool(layout.PageBytes()), width, hidden}
}

func (s *pageStore) New() (*page, error) { return &page{}, nil }

// Clone also keeps the captures or the state of the slot after the whole ones.
func (s *pageStore) Clone(from *page, slots int) (_ *page, err error) {
	to := &page{tokens: from.tokens, fused: min(from.fused, slots+1), stored: min(from.stored, slots)}
	if to.fused <= slots {
		to.taps, err = s.taps.Clone(from.taps, slots)
	}
	if from.states != nil && err == nil {
		to.states, err = s.states.Clone(from.states, slots)
	}
	if from.kv != nil && err == nil {
		to.kv, err = s.kv.Clone(from.kv, slots)
	}
	if err != nil {
		s.Free(to)
		return nil, err
	}
	return to, nil
}

func (s *pageStore) Free(pg *page) {
	s.dropTaps(pg)
	s.states.Free(pg.states)
	s.kv.Free(pg.kv)
}

func (s *pageStore) dropTaps(pg *page) {
	s.taps.Free(pg.taps)
	pg.taps = nil
}

func (s *pageStore) tapsOf(pg *page, from, to int) backend.Tensor {
	return backend.Dense(pg.taps, pageSlots, s.width).Slice(from, to-from)
}

func (s *pageStore) statesOf(pg *page, from, to int) backend.Tensor {
	return backend.Dense(pg.states, pageSlots, s.hidden).Slice(from, to-from)
}

func (s *pageStore) close() {
	for _, pool := range [...]*paging.Pool{&s.taps, &s.states, &s.kv} {
		pool.Close()
	}
}

// ensure gives a buffer its memory if it has none.
func ensure(buffer *backend.Buffer, pool *paging.Pool) (err error) {
	if *buffer == nil {
		*buffer, err = pool.New()
	}
	return err
}
