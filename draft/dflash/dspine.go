package dflash

import (
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/weight"
)

// A spine is DSpine's bridge, by which each row hears after every layer what the row before it is about to guess.
// A row's code c is read·x at unit length, and the anchor's is its token's in a codebook. With c′ the code before:
//
//	m = σ(gate·c + listen·c′) ⊙ value·c′
//	x ← x + rms(x)·write·m
type spine struct {
	codebook            backend.Matrix
	read, write         []layers.Linear // by layer; empty for one that has no bridge
	gate, listen, value layers.Linear

	// No operation multiplies two tensors, but a convolution of one tap with a base of zero does.
	zero           backend.Tensor
	unit, unitCode backend.Norm
	mean           layers.Linear

	// codes has a row for each of the pass, then the anchors' codes and a row of zeros. before lists each row's c′.
	codes, before backend.Tensor
	// last keeps what the refiner needs of the last layer, from before its write.
	last  lastWrite
	ints  []int32
	zeros []float32
}

type lastWrite struct{ unit, rms, gate, message backend.Tensor }

func loadSpine(w load.Scope, c *config) *spine {
	if c.Bridge == nil {
		return nil
	}
	w.Ignore("draft_block_causal_version", "last_write_refine_version", "selected_prefix_bridge.out.weight") // That one is all zeros.
	w = w.In("selected_prefix_bridge")
	for _, name := range []string{"independent_write_version", "terminal_disabled_version"} {
		if version := w.Floats(name); !w.Failed() && version[0] != 1 {
			w.Fail(fmt.Errorf("tensor %s is %g, but only 1 is supported", name, version[0]))
		}
	}
	size, rank := c.Bridge.CodeSize, c.Bridge.Rank
	length := float32(math.Sqrt(float64(size)))
	// It was trained on codes of that length.
	ofCode := func(name string) layers.Linear {
		values := w.Floats(name+".weight", rank, size)
		for i := range values {
			values[i] *= length
		}
		return packExactly(w, values, size)
	}
	const tiny = 1e-20
	s := &spine{
		codebook: vocab.PackRows(w, w.Tensor("codebook", c.Vocabulary, size), c.Vocabulary),
		gate:     ofCode("gate"), listen: ofCode("predecessor_gate"), value: ofCode("prev"),
		zero:     w.Upload(make([]float32, c.Hidden), c.Hidden),
		unit:     backend.Norm{Weight: w.Upload(slices.Repeat([]float32{1}, c.Hidden), c.Hidden), Epsilon: tiny},
		unitCode: backend.Norm{Weight: w.Upload(slices.Repeat([]float32{1 / length}, size), size), Epsilon: tiny},
		mean:     packExactly(w, slices.Repeat([]float32{1 / float32(c.Hidden)}, c.Hidden), c.Hidden),
		read:     make([]layers.Linear, c.Layers), write: make([]layers.Linear, c.Layers), zeros: make([]float32, size),
	}
	s.gate.Bias = w.Upload(w.Floats("gate.bias", rank), rank)
	s.loadLayers(w, c)
	return s
}

func (s *spine) loadLayers(w load.Scope, c *config) {
	size := c.Bridge.CodeSize
	pack := func(t weight.Tensor) layers.Linear {
		return layers.Linear{Weights: w.Pack(backend.Weights{Parts: []weight.Tensor{t}, Head: true})}
	}
	early, last := w.Tensor("early_read_weights", c.Layers-1, size, c.Hidden), w.Tensor("read_weight", size, c.Hidden)
	writes := w.Tensor("feature_write_weights", c.Layers, c.Hidden, c.Bridge.Rank)
	for i := 0; i < c.Layers && !w.Failed(); i++ {
		if !slices.Contains(c.WritingLayers, i+1) {
			continue
		}
		read := last
		if i < c.Layers-1 {
			read = early.Slice(i*size, size)
		}
		s.read[i], s.write[i] = pack(read), pack(writes.Slice(i*c.Hidden, c.Hidden))
	}
}

// begin readies a pass whose tokens are some blocks and then padding.
func (s *spine) begin(p *layers.Pass, tokens []int32, blocks, block int) {
	if s == nil {
		return
	}
	rows := len(tokens)
	s.ints = s.ints[:0]
	for row := range rows {
		switch {
		case row >= blocks*block || row%block == 0:
			s.ints = append(s.ints, int32(rows+blocks))
		case row%block == 1:
			s.ints = append(s.ints, int32(rows+row/block))
		default:
			s.ints = append(s.ints, int32(row-1))
		}
	}
	for i := range blocks {
		s.ints = append(s.ints, tokens[i*block])
	}
	given := p.Ints(s.ints)
	s.codes, s.before = p.New(rows+blocks+1, len(s.zeros)), given.Slice(0, rows)
	p.Write(s.codes.Slice(rows+blocks, 1), s.zeros)
	p.Embed(s.codes.Slice(rows, blocks), s.codebook, given.Slice(rows, blocks))
}

// bridge follows a layer. Its scratch tensors stay in s.last.
func (s *spine) bridge(p *layers.Pass, layer int, x backend.Tensor) {
	if s == nil || s.read[layer].Weights == nil {
		return
	}
	unit, product, codes := p.New(x.Rows, x.Cols), p.New(x.Rows, x.Cols), s.codes.Slice(0, x.Rows)
	p.Norm(unit, x, s.unit)
	p.BlockConv(backend.BlockConv{Out: product, In: x, Base: s.zero, Dynamic: unit})
	rms := s.mean.Apply(p, product, backend.Norm{})

	p.Norm(codes, s.read[layer].Apply(p, unit, backend.Norm{}), s.unitCode)
	gate := s.gate.Apply(p, codes, backend.Norm{})
	message := s.message(p, concatenate(p, gate), p.Pick(s.codes, s.before))
	p.BlockConv(backend.BlockConv{Out: x, In: s.write[layer].Apply(p, message, backend.Norm{}), Base: s.zero, Dynamic: rms, Add: true})
	s.last = lastWrite{unit, rms, gate, message}
}

// message takes gate·c, which it overwrites, and c′.
func (s *spine) message(p *layers.Pass, gate, before backend.Tensor) backend.Tensor {
	s.listen.AddTo(p, gate, before)
	message := s.value.Apply(p, before, backend.Norm{})
	p.Gate(message, gate)
	return message
}

// keep narrows s.last to the rows that guess.
func (s *spine) keep(p *layers.Pass, rows backend.Tensor) {
	if s != nil {
		l := s.last
		s.last = lastWrite{p.Pick(l.unit, rows), p.Pick(l.rms, rows), p.Pick(l.gate, rows), p.Pick(l.message, rows)}
	}
}

func packExactly(w load.Scope, values []float32, cols int) layers.Linear {
	return layers.Linear{Weights: vocab.PackFloats(w, values, cols, backend.F32)}
}
