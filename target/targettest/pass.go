package targettest

import (
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec/target"
)

// A reader is a sequence on its way through the text.
type reader struct {
	sequence target.Sequence
	length   int
}

func (c *checker) newReader() (*reader, error) {
	sequence, err := c.target.NewSequence()
	if err != nil {
		return nil, err
	}
	c.readers = append(c.readers, &reader{sequence: sequence})
	return c.readers[len(c.readers)-1], nil
}

// read takes n sequences through the text together.
func (c *checker) read(n int, next func(*reader) step) error {
	first := len(c.readers)
	for range n {
		if _, err := c.newReader(); err != nil {
			return err
		}
	}
	for {
		var steps []step
		for _, r := range c.readers[first:] {
			if r.length < len(c.text) {
				steps = append(steps, next(r))
			}
		}
		if len(steps) == 0 {
			return nil
		}
		if err := c.pass(steps...); err != nil {
			return err
		}
	}
}

// A step is one sequence's rows, with parents counted from its first.
type step struct {
	checker *checker
	reader  *reader
	rows    []target.Row
	path    []int // the rows that follow the text
	room    int
}

// step starts with rows that are no guesses.
func (c *checker) step(r *reader, certain, room int) step {
	s := step{checker: c, reader: r, room: room}
	for i := range min(certain, room, len(c.text)-r.length) {
		s.rows = append(s.rows, target.Row{Sequence: r.sequence, Token: c.text[r.length+i], Position: r.length + i, Parent: i - 1})
		s.path = append(s.path, i)
	}
	return s
}

// guess adds a chain of up to n guesses below a row, and returns its last row.
func (s *step) guess(parent, n int, right bool) int {
	c := s.checker
	for ; n > 0 && len(s.rows) < s.room && s.rows[parent].Position+1 < len(c.text); n-- {
		position := s.rows[parent].Position + 1
		token := c.wrong(position)
		if right {
			token, s.path = c.text[position], append(s.path, len(s.rows))
		}
		s.rows = append(s.rows, target.Row{Sequence: s.reader.sequence, Token: token, Position: position, Parent: parent, Guess: true})
		parent = len(s.rows) - 1
	}
	return parent
}

func (c *checker) wrong(position int) int32 {
	return (c.text[position] + 1 + c.random.Int32N(int32(c.info.Vocabulary)-1)) % int32(c.info.Vocabulary)
}

// pass runs and commits steps, and only then looks at the output, which must have lasted.
func (c *checker) pass(steps ...step) error {
	pass := target.Pass{Layers: c.layers}
	var onPath []int
	for _, s := range steps {
		first := len(pass.Rows)
		for _, row := range s.rows {
			if row.Parent != target.NoParent {
				row.Parent += first
			}
			pass.Rows = append(pass.Rows, row)
		}
		for _, row := range s.path {
			onPath = append(onPath, first+row)
		}
	}
	pass.Logits = slices.Clone(onPath)
	out, err := c.target.Forward(c.ctx, pass)
	if err != nil {
		return err
	}
	for _, s := range steps {
		if err := s.reader.sequence.Commit(s.path); err != nil {
			return fmt.Errorf("committing rows %v of %d: %w", s.path, len(s.rows), err)
		}
		s.reader.length += len(s.path)
	}
	if len(out.Logits) != len(onPath)*c.info.Vocabulary {
		return fmt.Errorf("%d rows got %d logits, with a vocabulary of %d", len(onPath), len(out.Logits), c.info.Vocabulary)
	}
	for i, row := range onPath {
		if err := c.compare(out, i, row, pass.Rows[row].Position); err != nil {
			return fmt.Errorf("position %d, as row %d of %d: %w", pass.Rows[row].Position, row, len(pass.Rows), err)
		}
	}
	return nil
}

// compare takes the first result at each position, which is plain decoding's, for the right one.
func (c *checker) compare(out target.Output, logitRow, row, position int) error {
	vocabulary, hidden := c.info.Vocabulary, c.info.Hidden
	got := slices.Clone(out.Logits[logitRow*vocabulary:][:vocabulary])
	for _, layer := range c.layers {
		state := out.Captures.At(row, layer)
		if len(state) != hidden {
			return fmt.Errorf("the capture of layer %d has %d values, not %d (a target without captures has 0 Layers in its Info)", layer, len(state), hidden)
		}
		got = append(got, state...)
	}
	if i := slices.IndexFunc(got, func(v float32) bool { return math.IsNaN(float64(v)) }); i >= 0 {
		return fmt.Errorf("value %d of its logits and captures is NaN", i)
	}
	if position == len(c.want) {
		c.want = append(c.want, got)
	}
	for i, layer := range c.layers {
		if start := vocabulary + i*hidden; !c.same(got[start:][:hidden], c.want[position][start:][:hidden]) {
			return fmt.Errorf("the capture of layer %d differs from plain decoding's", layer)
		}
	}
	if !c.same(got[:vocabulary], c.want[position][:vocabulary]) {
		return fmt.Errorf("its %d logits differ from plain decoding's", vocabulary)
	}
	return nil
}
