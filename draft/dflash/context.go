package dflash

import (
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/paging"
)

// contextRows bounds the scratch memory of a long prompt.
const contextRows = 256

// windowStart is the first recent position that is seen at some length. It is 0 until a gap opens after the sink.
func (d *Drafter) windowStart(length int) int {
	if o := d.options; o.Window > 0 && length > o.Window+o.Sink {
		return length - o.Window
	}
	return 0
}

// catchUp turns the captures in the sessions' windows into keys and values.
func (d *Drafter) catchUp(sessions ...*session) error {
	d.rows.reset()
	d.waiting = d.waiting[:0]
	for _, s := range sessions {
		for i := d.windowStart(s.length) / pageSlots; i*pageSlots < s.length; i++ {
			if err := d.enqueue(s.page(i*pageSlots), i*pageSlots, min(s.length-i*pageSlots, pageSlots)); err != nil {
				return err
			}
		}
	}
	return d.storeWaiting()
}

func (d *Drafter) enqueue(pg *page, position, filled int) error {
	if pg.stored == filled || slices.Contains(d.waiting, pg) {
		return nil
	}
	if len(d.rows.positions)+filled-pg.stored > contextRows {
		if err := d.storeWaiting(); err != nil {
			return err
		}
	}
	if err := d.pages.reserveKV(pg); err != nil {
		return err
	}
	d.waiting = append(d.waiting, pg)
	d.rows.addToPage(pg, pg.stored, position+pg.stored, filled-pg.stored)
	return nil
}

func (d *Drafter) storeWaiting() error {
	if len(d.waiting) == 0 {
		return nil
	}
	if err := d.pass.Try(d.projectWaiting); err != nil {
		return err
	}
	for i, pg := range d.waiting {
		pg.stored += d.rows.spans[i].Certain
		if pg.stored == pageSlots {
			d.pages.dropTaps(pg)
		}
	}
	d.rows.reset()
	d.waiting = d.waiting[:0]
	return nil
}

func (d *Drafter) projectWaiting() error {
	p, n := &d.pass, d.rows.pad()
	p.Begin(d.rows.spans)
	taps, projected := p.New(n, d.pages.width), p.New(n, d.model.projectedWidth())
	for i, span := range d.rows.spans {
		if err := d.upload(taps.Slice(span.First, span.Certain), d.waiting[i], span.Length); err != nil {
			return err
		}
	}
	d.rows.prepare(p)
	d.model.project(p, projected, taps)
	d.model.store(p, projected)
	return nil
}

// upload fills taps with a page's captures from some slot on.
func (d *Drafter) upload(taps backend.Tensor, pg *page, slot int) error {
	d.pass.Copy(taps, d.pages.tapsOf(pg, slot, taps.Rows))
	for i, tap := range d.config.Taps {
		if tap == embeddingTap {
			embedded, err := d.vocabulary.Target.Embed(&d.pass, pg.tokens[slot:][:taps.Rows])
			if err != nil {
				return err
			}
			d.pass.Copy(taps.Columns(i*embedded.Cols, embedded.Cols), embedded)
		}
	}
	return nil
}

// addBlock adds the span of a session's block, whose keys and values last until the next commit is stored.
func (d *Drafter) addBlock(s *session) error {
	start, shift, sink := d.windowStart(s.length), 0, 0
	if d.sinks(s) {
		shift, sink = pageSlots, d.options.Sink // the sink's page goes in front
	}
	span := d.rows.add(shift+s.length, s.length, d.config.Block)
	span.HiddenFrom, span.HiddenTo = sink, shift+start
	table := span.States[0]
	if sink > 0 {
		table = append(table, s.sink.source.kv)
	}
	for range start / pageSlots {
		table = append(table, nil)
	}
	end := s.length + d.config.Block
	if err := s.table.Prepare(d.pages, s.length, end); err != nil {
		return err
	}
	for _, pg := range s.table.Pages()[start/pageSlots : paging.Count(end)] {
		if err := d.pages.reserveKV(pg); err != nil {
			return err
		}
		table = append(table, pg.kv)
	}
	span.States[0] = table
	return nil
}
