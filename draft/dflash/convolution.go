package dflash

import (
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
)

// A convolution is DFlash2's pair of short filters along the block, one on each side of a sublayer:
//
//	x ← x + conv₁(sublayer(conv₀(u))),  u = norm(x)
//
// A filter is a learnt base plus a part computed from u. A nil convolution leaves the sublayer as it is.
type convolution struct {
	base    backend.Tensor // [side·tap, channel]
	dynamic layers.Linear  // gives [side, tap, group]
}

func loadConvolution(w load.Scope, c *config) *convolution {
	if c.ConvTaps == 0 {
		return nil
	}
	return &convolution{
		base:    w.Upload(w.Floats("base_kernel", 2, c.ConvTaps, c.Hidden), c.Hidden),
		dynamic: w.Linear(c.Hidden, false, load.Part{Name: "kernel_projection", Out: 2 * c.ConvTaps * c.Hidden / c.ConvGroup}),
	}
}

// before returns the sublayer's input, the norm that it still needs, and the dynamic kernels.
func (c *convolution) before(p *layers.Pass, x backend.Tensor, norm backend.Norm) (backend.Tensor, backend.Norm, backend.Tensor) {
	if c == nil {
		return x, norm, backend.Tensor{}
	}
	u, filtered := p.New(x.Rows, x.Cols), p.New(x.Rows, x.Cols)
	p.Norm(u, x, norm)
	kernels := c.dynamic.Apply(p, u, backend.Norm{})
	c.filter(p, 0, filtered, u, kernels)
	return filtered, backend.Norm{}, kernels
}

// after adds the sublayer's last projection of y to x. Only a sublayer without filters has a norm and a scale.
func (c *convolution) after(p *layers.Pass, x backend.Tensor, last layers.Linear, y, kernels backend.Tensor, norm backend.Norm, scale float32) {
	if c == nil {
		last.AddNormed(p, x, y, norm, scale)
		return
	}
	c.filter(p, 1, x, last.Apply(p, y, backend.Norm{}), kernels)
}

func (c *convolution) filter(p *layers.Pass, side int, out, in, kernels backend.Tensor) {
	taps, width := c.base.Rows/2, kernels.Cols/2
	p.BlockConv(backend.BlockConv{
		Out: out, In: in, Base: c.base.Slice(side*taps, taps), Dynamic: kernels.Columns(side*width, width), Add: side == 1,
	})
}
