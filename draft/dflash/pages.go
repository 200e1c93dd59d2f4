package dflash

import (
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/paging"
)

const (
	pageSlots = paging.Slots
	// This many buffers of each kind are kept, so that steady rounds and new sessions need not ask the device.
	spareBuffers = 16
)

// A page is the context at pageSlots positions. It starts as the target's captures, and becomes keys and
// values when a proposal first needs it.
type page struct {
	tokens [pageSlots]int32
	taps   backend.Buffer // [slot, tap, hidden]; nil once all are stored
	kv     backend.Buffer
	stored int // the leading slots that kv has
}

func (pg *page) bytes() (bytes int) {
	if pg == nil {
		return 0
	}
	for _, buffer := range [...]backend.Buffer{pg.taps, pg.kv} {
		if buffer != nil {
			bytes += buffer.Bytes()
		}
	}
	return bytes
}

// pageStore is the paging.Store of a drafter's pages, which get each buffer when they first need it.
type pageStore struct {
	taps, kv paging.Pool
	width    int // of one position's captures
}

func newPageStore(device backend.Backend, layout backend.KVLayout, width int) *pageStore {
	return &pageStore{
		taps:  paging.Pool{Device: device, Bytes: pageSlots * width * backend.ElementBytes, Spares: spareBuffers},
		kv:    paging.Pool{Device: device, Bytes: layout.PageBytes(), Spares: spareBuffers},
		width: width,
	}
}

func (s *pageStore) New() (*page, error) { return &page{}, nil }

func (s *pageStore) Clone(from *page, slots int) (_ *page, err error) {
	to := &page{tokens: from.tokens, stored: min(from.stored, slots)}
	if to.stored < slots {
		to.taps, err = s.taps.Clone(from.taps, slots)
	}
	if to.stored > 0 && err == nil {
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
	s.kv.Free(pg.kv)
}

// tapsOf views a page's captures in some slots.
func (s *pageStore) tapsOf(pg *page, slot, n int) backend.Tensor {
	return backend.Dense(pg.taps, pageSlots, s.width).Slice(slot, n)
}

func (s *pageStore) reserveTaps(pg *page) (err error) {
	if pg.taps == nil {
		pg.taps, err = s.taps.New()
	}
	return err
}

func (s *pageStore) reserveKV(pg *page) (err error) {
	if pg.kv == nil {
		pg.kv, err = s.kv.New()
	}
	return err
}

func (s *pageStore) dropTaps(pg *page) {
	s.taps.Free(pg.taps)
	pg.taps = nil
}

func (s *pageStore) close() {
	s.taps.Close()
	s.kv.Close()
}
