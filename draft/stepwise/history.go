package stepwise

import (
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/paging"
)

// A draft takes up to fewRows of a session's history along with its anchor. Passes of chunkRows store the rest.
const fewRows, chunkRows = 32, 256

// A piece is the slots of one page that a pass runs.
type piece struct {
	*page
	from, to int
	unfused  int // the first that has no state yet
	// The slots before final have their tokens. One after them has an anchor, which may yet change.
	final int
}

// catchUp stores keys and values until no more than some of the session's positions lack them.
func (s *session) catchUp(most int) error {
	d := s.drafter
	for s.length-s.stored() > most {
		end := min(s.stored()+chunkRows, s.length)
		if err := s.reserve(end); err != nil {
			return err
		}
		d.level.reset(0)
		d.pieces = d.pieces[:0]
		d.addSlots(s, end)
		if err := d.pass.Try(func() error { _, err := d.runSlots(); return err }); err != nil {
			return err
		}
	}
	return nil
}

// addSlots adds a session's slots to the level, from the first that is not stored up to end.
func (d *Drafter) addSlots(s *session, end int) {
	from := s.stored()
	d.level.add(s, from, 1, end-from-1)
	for i := from / pageSlots; i < paging.Count(end); i++ {
		first := i * pageSlots
		to := min(end-first, pageSlots)
		d.pieces = append(d.pieces, piece{page: s.page(first), from: max(from-first, 0), to: to, final: min(s.length-first, to)})
	}
}

// runSlots runs the pieces through the blocks.
func (d *Drafter) runSlots() (backend.Tensor, error) {
	p := &d.pass
	d.ints = d.ints[:0]
	for _, c := range d.pieces {
		for _, token := range c.tokens[c.from:c.to] {
			d.ints = append(d.ints, min(token, int32(d.tables.Known-1)))
		}
	}
	states, tokens, row := p.New(len(d.ints), d.pages.hidden), p.Ints(d.ints), 0
	d.fusePieces()
	for _, c := range d.pieces {
		p.Copy(states.Slice(row, c.to-c.from), d.pages.statesOf(c.page, c.from, c.to))
		row += c.to - c.from
	}
	d.level.begin(p) // Its upload parts the copies, whose addresses change, from what a GPU can replay as a graph.
	embedded, err := d.tables.Embed(p, tokens)
	if err != nil {
		return embedded, err
	}
	x := d.step(p, &d.level, states, embedded)
	for _, c := range d.pieces {
		c.stored = max(c.stored, c.final)
	}
	return x, nil
}

// fusePieces turns the pieces' captures into states.
func (d *Drafter) fusePieces() {
	p, rows := &d.pass, 0
	for i := range d.pieces {
		c := &d.pieces[i]
		c.unfused = min(c.fused, c.to)
		rows += c.to - c.unfused
	}
	if rows == 0 {
		return
	}
	defer p.Release(p.Mark())
	taps := p.New(rows, d.pages.width)
	d.eachUnfused(func(c piece, row int) {
		p.Copy(taps.Slice(row, c.to-c.unfused), d.pages.tapsOf(c.page, c.unfused, c.to))
	})
	states := d.fuse(p, taps)
	d.eachUnfused(func(c piece, row int) {
		p.Copy(d.pages.statesOf(c.page, c.unfused, c.to), states.Slice(row, c.to-c.unfused))
		if c.fused = max(c.fused, c.to); c.fused == pageSlots {
			d.pages.dropTaps(c.page)
		}
	})
}

func (d *Drafter) eachUnfused(visit func(c piece, row int)) {
	row := 0
	for _, c := range d.pieces {
		if c.unfused < c.to {
			visit(c, row)
			row += c.to - c.unfused
		}
	}
}
