package dflash

import "github.com/specdec/specdec/internal/backend"

// A sink is a session's first positions, which stay in view after the window has left them. They are
// renumbered to stand just before it, since a drafter with a window has never learnt longer distances.
// So their keys are kept unrotated, and stored anew for each proposal.
type sink struct {
	source    *page // its keys and values are the renumbered ones
	projected backend.Tensor
}

func (s *sink) page() *page {
	if s.source == nil {
		s.source = &page{}
	}
	return s.source
}

func (s *sink) bytes() int {
	return s.source.bytes() + s.projected.Rows*s.projected.Cols*backend.ElementBytes
}

func (s *sink) close(pages *pageStore) {
	if s.source != nil {
		pages.Free(s.source)
	}
	if s.projected.Exists() {
		s.projected.Buffer.Free()
	}
}

// sinks reports whether a session's window has left its sink behind.
func (d *Drafter) sinks(s *session) bool { return d.options.Sink > 0 && d.windowStart(s.length) > 0 }

// placeSink stores a session's sink before its window.
func (d *Drafter) placeSink(s *session) error {
	size, start := d.options.Sink, d.windowStart(s.length)
	if err := d.pages.reserveKV(s.sink.source); err != nil {
		return err
	}
	d.rows.reset()
	d.rows.addToPage(s.sink.source, 0, start-size, size)
	d.pass.Begin(d.rows.spans)
	if err := d.projectSink(&s.sink); err != nil {
		return err
	}
	return d.pass.Run(func() {
		projected := d.pass.New(size, s.sink.projected.Cols)
		d.pass.Copy(projected, s.sink.projected) // storing may overwrite keys
		d.rows.prepare(&d.pass)
		d.model.store(&d.pass, projected)
	})
}

func (d *Drafter) projectSink(s *sink) error {
	if s.projected.Exists() {
		return nil
	}
	size, width := d.options.Sink, d.model.projectedWidth()
	buffer, err := d.pass.Alloc(size * width * backend.ElementBytes)
	if err != nil {
		return err
	}
	projected := backend.Dense(buffer, size, width)
	err = d.pass.Try(func() error {
		taps := d.pass.New(size, d.pages.width)
		err := d.upload(taps, s.source, 0)
		d.model.project(&d.pass, projected, taps)
		return err
	})
	if err != nil {
		buffer.Free()
		return err
	}
	s.projected = projected
	return nil
}
