package metal

import (
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/metal/internal/mtl"
)

type copyArguments struct {
	out, in    view
	sources    address
	sourceRows int32
}

func (d *device) Copy(out, x backend.Tensor) { d.copyRows(out, d.view(x), x.Rows, 0) }

func (d *device) Gather(out, x, rows backend.Tensor) {
	d.copyRows(out, d.view(x), x.Rows, d.start(rows))
}

func (d *device) copyRows(out backend.Tensor, in view, inRows int, sources address) {
	launch(d, "copy_rows", eachThread(out.Rows, out.Cols), copyArguments{d.view(out), in, sources, int32(inRows)})
}

type norm struct {
	weight  address
	size    int32
	epsilon float32
}

func (d *device) norm(n backend.Norm) norm {
	return norm{d.start(n.Weight), int32(n.Weight.Cols), n.Epsilon}
}

type normArguments struct {
	out, in, gate view
	norm          norm
}

func (d *device) Norm(out, x backend.Tensor, n backend.Norm) {
	if !n.Weight.Exists() {
		d.Copy(out, x)
		return
	}
	d.normRows(x.Rows, normArguments{out: d.view(out), in: d.view(x), norm: d.norm(n)})
}

// normRows sizes a threadgroup by the norm alone, since that fixes the order of its sum.
func (d *device) normRows(rows int, a normArguments) {
	const maxSimdgroups, perThread = 8, 4
	members := min(ceilDiv(int(a.norm.size), perThread*mtl.Lanes), maxSimdgroups) * mtl.Lanes
	launch(d, "norm_rows", grid{
		items: rows, parts: int(a.in.cols / a.norm.size), threads: members, members: members,
		sharedBytes: maxSimdgroups * backend.ElementBytes,
	}, a)
}

type gateArguments struct{ x, gate view }

func (d *device) Gate(x, gate backend.Tensor) {
	launch(d, "gate_rows", eachThread(x.Rows, x.Cols), gateArguments{d.view(x), d.view(gate)})
}

type swigluArguments struct{ out, gate, up view }

func (d *device) SwiGLU(out, gate, up backend.Tensor) {
	launch(d, "swiglu_rows", eachThread(out.Rows, out.Cols), swigluArguments{d.view(out), d.view(gate), d.view(up)})
}
