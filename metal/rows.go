package metal

import (
	"cmp"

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
	add           int32
	scale         float32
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

type activateArguments struct {
	x, gate    view
	activation backend.Activation
}

func (d *device) Activate(x, gate backend.Tensor, activation backend.Activation) {
	launch(d, "activate_rows", eachThread(x.Rows, x.Cols), activateArguments{d.view(x), d.view(gate), activation})
}

type scaleArguments struct {
	x, in view
	scale float32
	cap   int32
}

func (d *device) Cap(x backend.Tensor, limit float32) {
	launch(d, "scale_rows", eachThread(x.Rows, x.Cols), scaleArguments{x: d.view(x), scale: limit, cap: 1})
}

func (d *device) Add(op backend.Add) {
	out, in, scale := d.view(op.Out), d.view(op.In), cmp.Or(op.Scale, 1)
	if op.Norm.Weight.Exists() {
		d.normRows(op.Out.Rows, normArguments{out: out, in: in, norm: d.norm(op.Norm), add: 1, scale: scale})
		return
	}
	launch(d, "scale_rows", eachThread(op.Out.Rows, op.Out.Cols), scaleArguments{x: out, in: in, scale: scale})
}
