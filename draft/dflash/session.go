package dflash

import (
	"fmt"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/paging"
)

// backlog bounds a session's memory, in positions. With a window, this many more are kept so that a fork can
// go back. Without one, no more than this many wait as captures.
const backlog = 2048

// A session is one request's context.
type session struct {
	drafter *Drafter
	length  int
	table   paging.Table[*page]
	sink    sink
	last    proposal
	rare    rareTokens
	closed  bool
}

// footprints count a page's captures and its keys and values, since a session may have either.
func (d *Drafter) footprints() []cache.Footprint {
	taps := cache.Footprint{PageBytes: d.pages.taps.Bytes, Window: backlog + 2*pageSlots, Shared: true}
	kv := cache.Footprint{PageBytes: d.pages.kv.Bytes, Shared: true}
	// A fork copies its last page at once, and a block reaches past the text.
	taps.FixedBytes, kv.FixedBytes = taps.PageBytes, paging.Count(d.config.Block)*kv.PageBytes
	if o := d.options; o.Window > 0 {
		taps.Window = backlog + o.Window + o.Sink + 1
		kv.Window = taps.Window
	}
	if sink := d.options.Sink; sink > 0 {
		kv.FixedBytes += taps.PageBytes + kv.PageBytes + sink*d.model.projectedWidth()*backend.ElementBytes
	}
	return []cache.Footprint{taps, kv}
}

// page returns the one that holds a position.
func (s *session) page(position int) *page { return s.table.Pages()[position/pageSlots] }

// Commit only copies, so that rounds without a proposal cost next to nothing.
func (s *session) Commit(tokens []int32, states capture.States) error {
	d, end := s.drafter, s.length+len(tokens)
	if err := s.checkCommit(tokens, states); err != nil {
		return fmt.Errorf("%s: %w", d.name, err)
	}
	s.table.Forget(d.pages, d.windowStart(end-backlog))
	if err := s.table.Prepare(d.pages, s.length, end); err != nil {
		return err
	}
	if s.length < d.options.Sink {
		if err := s.write(s.sink.page(), s.length, min(end, d.options.Sink), tokens, states); err != nil {
			return err
		}
	}
	for from := max(s.length, s.table.Oldest()*pageSlots); from < end; {
		to := min(end, paging.Count(from+1)*pageSlots)
		if err := s.write(s.page(from), from, to, tokens, states); err != nil {
			return err
		}
		from = to
	}
	s.length = end
	if overdue := end - backlog - pageSlots; d.options.Window == 0 && overdue >= 0 && s.page(overdue).stored < pageSlots {
		return d.catchUp(s)
	}
	return nil
}

// write puts the positions from one up to another in a page. The tokens and states start at the session's length.
func (s *session) write(pg *page, from, to int, tokens []int32, states capture.States) error {
	d, slot := s.drafter, from%pageSlots
	if from == to {
		return nil
	}
	if err := d.pages.reserveTaps(pg); err != nil {
		return err
	}
	copy(pg.tokens[slot:], tokens[from-s.length:to-s.length])
	d.copier.Copy(d.pass.Backend, d.pages.tapsOf(pg, slot, to-from), opaque.OpenValue(&states), from-s.length, d.config.Taps)
	return nil
}

func (s *session) checkCommit(tokens []int32, states capture.States) error {
	d := s.drafter
	if s.closed || d.closed {
		return check.ErrClosed
	}
	return check.Commit(tokens, states, d.target, d.layers)
}

func (s *session) Fork(n int) (draft.Session, error) {
	d := s.drafter
	if n == 0 {
		return d.NewSession()
	}
	if s.closed || d.closed || n < 0 || n > s.length || d.windowStart(n)/pageSlots < s.table.Oldest() {
		return nil, nil
	}
	// A page records how many of its slots are stored, so only full ones can be shared.
	fork := &session{drafter: d, length: n, table: s.table.Fork(n)}
	err := fork.table.Prepare(d.pages, n, n)
	if err == nil && s.sink.source != nil {
		fork.sink.source, err = d.pages.Clone(s.sink.source, min(n, d.options.Sink))
	}
	if err != nil {
		fork.Close()
		return nil, err
	}
	return fork, nil
}

func (s *session) Bytes() int {
	bytes := s.sink.bytes() + backend.ElementBytes*(len(s.rare.head.rows)+len(s.rare.bias.rows))
	for _, pg := range s.table.Pages() {
		bytes += pg.bytes()
	}
	return bytes
}

func (s *session) Close() {
	s.table.Reset(s.drafter.pages)
	s.sink.close(s.drafter.pages)
	*s = session{drafter: s.drafter, closed: true}
}
