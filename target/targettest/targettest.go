// Package targettest checks that a target.Target keeps its contract, and so that speculative decoding over it
// gives the output of plain decoding.
package targettest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/specdec/specdec/target"
)

// Options adapt the checks. The zero value is the strictest.
type Options struct {
	// Positions is the length of the random text, 160 by default. All checks together run about ten times as many rows.
	Positions int
	// Tolerance admits a target that is not row invariant: results may differ by this share of their largest
	// magnitude. Its speculative text can then differ from its plain text at a near tie.
	Tolerance float64
	Seed      uint64
}

// Check decodes a random text one row at a time, and then in every other way that the target offers: chunks,
// chains and trees with wrong guesses, batches and forks. It returns the first difference in a logit or capture.
// A target without captures says so by an Info with no Layers.
func Check(ctx context.Context, t target.Target, options Options) error {
	c := &checker{ctx: ctx, target: t, info: t.Info(), tolerance: options.Tolerance, random: rand.New(rand.NewPCG(options.Seed, 1))}
	if c.info.Layers < 0 || c.info.Hidden < min(c.info.Layers, 1) || c.info.Vocabulary < 2 || c.info.Context < 4 {
		return fmt.Errorf("the target's Info is senseless: %+v", c.info)
	}
	if c.info.Layers > 0 {
		c.layers = slices.Compact([]int{c.info.Layers - 1, c.info.Layers / 2, 0})
	}
	for range min(max(cmp.Or(options.Positions, 160), 4), c.info.Context) {
		c.text = append(c.text, c.random.Int32N(int32(c.info.Vocabulary)))
	}
	for _, check := range []struct {
		name string
		run  func() error
	}{
		{"plain decoding", c.plain}, {"history", c.history}, {"prefill", c.prefill}, {"chains", c.chains},
		{"trees", c.trees}, {"batches", c.batches}, {"forks", c.forks}, {"head", c.head},
	} {
		err := check.run()
		for _, r := range c.readers {
			r.sequence.Close()
		}
		if c.readers = nil; err != nil {
			return fmt.Errorf("%s: %w", check.name, err)
		}
	}
	return nil
}

type checker struct {
	ctx       context.Context
	target    target.Target
	info      target.Info
	tolerance float64
	random    *rand.Rand

	layers  []int
	text    []int32
	want    [][]float32 // by position: the logits and then the captures, from plain decoding
	readers []*reader
}

func (c *checker) maxRows() int { return cmp.Or(c.info.MaxRows, math.MaxInt) }

func (c *checker) plain() error {
	return c.read(1, func(r *reader) step { return c.step(r, 1, 1) })
}

func (c *checker) history() error {
	if c.same(c.want[0], c.want[1]) && c.same(c.want[1], c.want[2]) {
		return errors.New("different texts give the same logits and captures")
	}
	return nil
}

func (c *checker) prefill() error {
	for _, size := range []int{len(c.text), 7} {
		if err := c.read(1, func(r *reader) step { return c.step(r, size, c.maxRows()) }); err != nil {
			return err
		}
	}
	return nil
}

// chains goes wrong at each offset of a block in turn, with full and empty drafts between.
func (c *checker) chains() error {
	const guesses = 15
	round := 0
	return c.read(1, func(r *reader) step {
		s, right := c.step(r, 1, c.maxRows()), round%(guesses+2)
		if round++; right <= guesses {
			s.guess(s.guess(0, right, true), guesses-right, false)
		}
		return s
	})
}

func (c *checker) trees() error {
	if !c.info.Trees {
		return nil
	}
	return c.read(1, func(r *reader) step { return c.randomStep(r, c.maxRows()) })
}

func (c *checker) batches() error {
	n := min(3, c.maxRows())
	return c.read(n, func(r *reader) step { return c.randomStep(r, c.maxRows()/n) })
}

// randomStep has wrong branches before, between and after the right guesses.
func (c *checker) randomStep(r *reader, room int) step {
	s := c.step(r, 1+c.random.IntN(2)*c.random.IntN(6), room)
	last := len(s.rows) - 1
	for range c.random.IntN(8) {
		if c.info.Trees {
			s.guess(last, c.random.IntN(3), false)
		}
		last = s.guess(last, 1, true)
	}
	s.guess(last, c.random.IntN(3), false)
	return s
}

// forks goes on from earlier positions, with wrong guesses that must not show in the original.
func (c *checker) forks() error {
	original, err := c.newReader()
	if err != nil {
		return err
	}
	forker, ok := original.sequence.(target.Forker)
	for ok && original.length < len(c.text)-1 {
		if err := c.pass(c.step(original, len(c.text)/4, c.maxRows())); err != nil {
			return err
		}
		for _, n := range []int{original.length - 1, original.length, original.length / 2} {
			if err := c.fork(forker, min(n, len(c.text)-1)); err != nil {
				return fmt.Errorf("at %d of %d positions: %w", n, original.length, err)
			}
		}
	}
	return nil
}

func (c *checker) fork(original target.Forker, n int) error {
	sequence, err := original.Fork(n)
	if sequence == nil || err != nil {
		return err
	}
	defer sequence.Close()
	fork := &reader{sequence: sequence, length: n}
	s := c.step(fork, 2, c.maxRows())
	s.guess(len(s.rows)-1, 3, false)
	if err := c.pass(s); err != nil || fork.length == len(c.text) {
		return err
	}
	// A fork that goes its own way must not write over the original's history either.
	astray := target.Row{Sequence: sequence, Token: c.wrong(fork.length), Position: fork.length, Parent: target.NoParent}
	if _, err := c.target.Forward(c.ctx, target.Pass{Rows: []target.Row{astray}}); err != nil {
		return err
	}
	return sequence.Commit([]int{0})
}

func (c *checker) head() error {
	head, ok := c.target.(target.Head)
	if !ok || c.info.Hidden == 0 {
		return nil
	}
	hidden, vocabulary := c.info.Hidden, c.info.Vocabulary
	embedded, logits, alone := make([]float32, 2*hidden), make([]float32, 2*vocabulary), make([]float32, vocabulary)
	err := errors.Join(head.Embed(embedded, []int32{c.wrong(0), c.text[0]}),
		head.Logits(logits, embedded), head.Logits(alone, embedded[hidden:]))
	switch {
	case err != nil:
		return err
	case slices.Equal(logits[:vocabulary], logits[vocabulary:]):
		return errors.New("the embeddings of two tokens give the same logits")
	case !c.same(alone, logits[vocabulary:]):
		return errors.New("a row's logits depend on the row beside it")
	}
	return nil
}

func (c *checker) same(got, want []float32) bool {
	if c.tolerance == 0 {
		return slices.EqualFunc(got, want, func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) })
	}
	largest := 0.0
	for _, value := range want {
		largest = max(largest, math.Abs(float64(value)))
	}
	return slices.EqualFunc(got, want, func(a, b float32) bool { return math.Abs(float64(a-b)) <= c.tolerance*largest })
}
