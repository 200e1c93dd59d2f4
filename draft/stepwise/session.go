package stepwise

import (
	"context"
	"fmt"
	"slices"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/beam"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/paging"
)

// backlog bounds the positions that wait as captures, which are several times as large as what becomes of them.
const backlog = 1024

// A session is one request's history. Its slots up to length are whole, and the next has all but its token.
type session struct {
	drafter *Drafter
	length  int
	table   paging.Table[*page]
	kv      []backend.Buffer // of the table's pages, as far as reserve was asked
	settled int              // leading pages that are known to be stored
	closed  bool
}

func (d *Drafter) footprints() []cache.Footprint {
	taps := cache.Footprint{PageBytes: d.pages.taps.Bytes, Window: backlog + 2*pageSlots, Shared: true}
	rest := cache.Footprint{PageBytes: d.pages.states.Bytes + d.pages.kv.Bytes, Shared: true}
	// A fork copies its last page at once, and the anchor and the lanes reach past the text.
	taps.FixedBytes = 2 * taps.PageBytes
	rest.FixedBytes = 2*rest.PageBytes + paging.Count(beam.MaxLanes*(d.block-2))*d.pages.kv.Bytes
	return []cache.Footprint{taps, rest}
}

// page returns the one that holds a slot.
func (s *session) page(slot int) *page { return s.table.Pages()[slot/pageSlots] }

// stored is the first slot without keys and values. Sessions that share a page may have stored it.
func (s *session) stored() int {
	for s.table.Pages()[s.settled].stored == pageSlots {
		s.settled++
	}
	return s.settled*pageSlots + s.table.Pages()[s.settled].stored
}

// reserve readies the slots before end for a pass.
func (s *session) reserve(end int) error {
	pages := s.drafter.pages
	if err := s.table.Prepare(pages, s.length, end); err != nil {
		return err
	}
	s.kv = s.kv[:min(len(s.kv), s.settled)]
	for i := len(s.kv); i < paging.Count(end); i++ {
		pg := s.page(i * pageSlots)
		if i*pageSlots <= s.length {
			if err := ensure(&pg.states, &pages.states); err != nil {
				return err
			}
		}
		if err := ensure(&pg.kv, &pages.kv); err != nil {
			return err
		}
		s.kv = append(s.kv, pg.kv)
	}
	return nil
}

// Commit only copies, so that rounds without a proposal cost next to nothing.
func (s *session) Commit(tokens []int32, states capture.States) error {
	d, end := s.drafter, s.length+len(tokens)
	if s.closed || d.closed {
		return fmt.Errorf("%s: %w", d.name, check.ErrClosed)
	}
	if err := check.Commit(tokens, states, d.target, d.captured); err != nil {
		return fmt.Errorf("%s: %w", d.name, err)
	}
	if len(tokens) == 0 {
		return nil
	}
	if err := s.table.Prepare(d.pages, s.length, end+1); err != nil {
		return err
	}
	if s.length == 0 {
		s.page(0).fused, s.page(0).stored = firstSlot, firstSlot
	}
	for i, token := range tokens {
		s.page(s.length + i).tokens[(s.length+i)%pageSlots] = token
	}
	for done := 0; done < len(tokens); {
		slot := s.length + 1 + done
		n := min(len(tokens)-done, pageSlots-slot%pageSlots)
		if err := s.writeTaps(slot, tokens[done:][:n], &states, done); err != nil {
			return err
		}
		done += n
	}
	s.length = end
	return s.catchUp(backlog)
}

// writeTaps puts some tokens' captures, which start at a row of states, in one page.
func (s *session) writeTaps(slot int, tokens []int32, states *capture.States, row int) error {
	d, pg := s.drafter, s.page(slot)
	if err := ensure(&pg.taps, &d.pages.taps); err != nil {
		return err
	}
	p, taps := &d.pass, d.pages.tapsOf(pg, slot%pageSlots, slot%pageSlots+len(tokens))
	d.copier.Copy(p.Backend, taps, opaque.OpenValue(states), row, d.taps)
	tap := slices.Index(d.taps, embeddingTap)
	if tap < 0 {
		return nil
	}
	return p.Try(func() error {
		embedded, err := d.tables.Target.Embed(p, tokens)
		if err == nil {
			p.Copy(taps.Columns(tap*embedded.Cols, embedded.Cols), embedded)
		}
		return err
	})
}

func (s *session) Fork(n int) (draft.Session, error) {
	d := s.drafter
	if n == 0 {
		return d.NewSession()
	}
	if s.closed || d.closed || n < 0 || n > s.length {
		return nil, nil
	}
	// A page records how many of its slots are stored, so only full ones can be shared.
	fork := &session{drafter: d, length: n, table: s.table.Fork(n + 1)}
	if err := fork.table.Prepare(d.pages, n, n+1); err != nil {
		fork.Close()
		return nil, err
	}
	return fork, nil
}

func (s *session) Bytes() (bytes int) {
	for _, pg := range s.table.Pages() {
		for _, buffer := range [...]backend.Buffer{pg.taps, pg.states, pg.kv} {
			if buffer != nil {
				bytes += buffer.Bytes()
			}
		}
	}
	return bytes
}

// Score implements draft.Scorer, with a pass for each token.
func (s *session) Score(ctx context.Context, text []int32, visit func([]float32)) error {
	d := s.drafter
	if s.closed || d.closed {
		return fmt.Errorf("%s: %w", d.name, check.ErrClosed)
	}
	depth := min(len(text), d.block) - 1
	if unknown := slices.IndexFunc(text, func(token int32) bool { return token < 0 || int(token) >= d.target.Vocabulary }); unknown >= 0 {
		depth = min(depth, unknown)
	}
	if depth < 1 || s.length == 0 {
		return ctx.Err()
	}
	d.requests = append(d.requests[:0], draft.Request{Anchor: text[0], Position: s.length, Guesses: depth, Depth: depth})
	d.sessions = append(d.sessions[:0], s)
	scores := make([]float32, d.target.Vocabulary)
	return d.grow(func(depth int, logits backend.Tensor) error {
		if err := d.tables.Spread(&d.pass, scores, logits); err != nil {
			return fmt.Errorf("%s: %w", d.name, err)
		}
		visit(scores)
		d.beam.Force(&d.pass, depth, text[depth+1])
		return ctx.Err()
	})
}

func (s *session) Close() {
	s.table.Reset(s.drafter.pages)
	*s = session{drafter: s.drafter, closed: true}
}
