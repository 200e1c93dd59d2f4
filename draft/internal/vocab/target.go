package vocab

import (
	"cmp"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/target"
)

// A Target is the target's embedding and head: a built-in model's matrices, or else any other's target.Head.
type Target struct {
	nn.Parts
	outside target.Head
	info    target.Info
	host    []float32
}

func newTarget(t target.Target) *Target {
	h := &Target{info: t.Info()}
	h.Parts, _ = nn.PartsOf(t)
	h.outside, _ = t.(target.Head)
	return h
}

// Embed gives what enters the target's first layer for some tokens.
func (h *Target) Embed(p *layers.Pass, tokens []int32) (backend.Tensor, error) {
	x, err := h.lookUp(p, tokens)
	p.Scale(x, h.info.EmbeddingScale)
	return x, err
}

func (h *Target) lookUp(p *layers.Pass, tokens []int32) (backend.Tensor, error) {
	if h.Embedding != nil {
		return p.LookUp(h.Embedding, p.Ints(tokens)), nil
	}
	h.host = Resize(h.host, len(tokens)*h.info.Hidden)
	err := h.outside.Embed(h.host, tokens)
	return p.Floats(h.host, h.info.Hidden), err
}

// logits applies an outside target's head, and keeps the listed tokens' columns, or all for nil.
func (h *Target) logits(p *layers.Pass, hidden backend.Tensor, tokens []int32) (backend.Tensor, error) {
	values, err := p.Read(hidden)
	if err != nil {
		return backend.Tensor{}, err
	}
	all := hidden.Rows * h.info.Vocabulary
	h.host = Resize(h.host, all+hidden.Rows*len(tokens))
	if err := h.outside.Logits(h.host[:all], values); err != nil || tokens == nil {
		return p.Floats(h.host[:all], h.info.Vocabulary), err
	}
	kept := h.host[all:]
	for i := range kept {
		kept[i] = h.host[i/len(tokens)*h.info.Vocabulary+int(tokens[i%len(tokens)])]
	}
	return p.Floats(kept, len(tokens)), nil
}

// has reports whether a drafter's table is a copy of one of the target's, as most trainers save, and so
// need not be loaded. It compares a sample of rows and the mask's, which is the likeliest to have been trained.
func (h *Target) has(m backend.Matrix, table weight.Tensor, mask int32) bool {
	if m == nil || table.Cols() != h.info.Hidden {
		return false
	}
	shared, sample := min(table.Rows(), h.info.Vocabulary), []int32{mask}
	for token := 0; token < shared; token += shared/64 + 1 {
		sample = append(sample, int32(token))
	}
	theirs, err := h.rows(nil, m, sample)
	for i := 0; i < len(sample) && err == nil; i++ {
		var own []float32
		own, err = table.Slice(int(sample[i]), 1).Floats()
		if !h.alike(own, theirs[i*len(own):]) {
			return false
		}
	}
	return err == nil
}

// alike allows for the rounding of a target that is not in float32, down to 8 bits.
func (h *Target) alike(own, theirs []float32) bool {
	var largest, difference float32
	for i, value := range own {
		largest, difference = max(largest, value, -value), max(difference, value-theirs[i], theirs[i]-value)
	}
	return difference == 0 || !h.Exact && difference < largest/100
}

// copyHead packs some tokens' rows of the head anew.
func (h *Target) copyHead(w load.Scope, tokens []int32) []backend.Matrix {
	format := cmp.Or(w.Format, backend.BF16)
	if h.Exact {
		format = backend.F32
	}
	var stack []backend.Matrix
	var values []float32
	const piece = 2048 // rows at once, which bounds the memory in passing
	for some := range slices.Chunk(tokens, piece) {
		if w.Failed() {
			break
		}
		var err error
		values, err = h.rows(values[:0], h.Head, some)
		w.Fail(err)
		stack = append(stack, PackFloats(w, values, h.info.Hidden, format))
	}
	return stack
}

// rows appends some tokens' rows of a matrix to dst.
func (h *Target) rows(dst []float32, m backend.Matrix, tokens []int32) ([]float32, error) {
	p := layers.Pass{Backend: h.Device}
	defer p.Free()
	var rows backend.Tensor
	if err := p.Run(func() { rows = p.LookUp(m, p.Ints(tokens)) }); err != nil {
		return nil, err
	}
	values, err := p.Read(rows)
	return append(dst, values...), err
}
