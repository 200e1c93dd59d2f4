package cuda

import (
	"fmt"
	"slices"

	"github.com/specdec/specdec/cuda/internal/driver"
	"github.com/specdec/specdec/cuda/internal/kernels"
	"github.com/specdec/specdec/internal/backend"
)

type kernel int32

const (
	prepareKernel kernel = iota
	addAndNormKernel
	longAddAndNormKernel
	reorderKernel
	copyKernel
	gateKernel
	addNormedKernel
	activateKernel
	capKernel
	streamKernel
	packKernel
	embedKernel
	exactProductKernel
	wideExactProductKernel
	routeKernel
	groupKernel
	topOfSlicesKernel
	restOfSlicesKernel
	topOfRowsKernel
	chooseKernel
	editKernel
	weighKernel
	branchKernel
	pairsKernel
	rotateKernel
	rotate256Kernel
	rotateAnyKernel
	moveKernel
	exactAttendKernel
	mergeKernel
	mergeFewKernel
	convKernel
	convAdvanceKernel
	convReplayKernel
	blockConvKernel
	deltaPrepareKernel
	deltaFinishKernel
	deltaReplayKernel

	// The rest have dynamic shared memory.
	deltaKernel
	attend64Kernel
	attend128Kernel
	attend256Kernel
	attend512Kernel
	wideAttend64Kernel
	wideAttend128Kernel
	wideAttend256Kernel
	// The products on tensor cores follow, in the order of productShapes.
	firstProductKernel

	kernelCount = firstProductKernel + kernel(len(productShapes))
)

// A productShape is the kind of a kernel's weights and the rows that its blocks take.
type productShape struct {
	quantised bool
	width     int
	folded    bool
}

var productShapes = [...]productShape{
	{false, 16, false}, {false, 32, false}, {false, 64, false}, {false, 128, false}, {false, 256, false}, {false, 128, true}, {false, 256, true},
	{true, 16, false}, {true, 32, false}, {true, 64, false}, {true, 128, false}, {true, 128, true},
}

func (s productShape) kernel() kernel {
	return firstProductKernel + kernel(slices.Index(productShapes[:], s))
}

func (s productShape) String() string {
	name := "product_bf16_"
	if s.quantised {
		name = "product_quantised_"
	}
	if s.folded {
		return fmt.Sprint(name, s.width, "_folded")
	}
	return fmt.Sprint(name, s.width)
}

func (k kernel) String() string {
	if k >= firstProductKernel {
		return productShapes[k-firstProductKernel].String()
	}
	return [firstProductKernel]string{
		"prepare", "add_and_norm", "add_and_norm_long", "reorder", "copy_runs", "gate", "add_normed", "activate", "cap", "stream", "pack", "embed",
		"product_exact", "product_exact_wide", "route", "group",
		"top_of_slices", "rest_of_slices", "top_of_rows",
		"choose", "edit_rows", "weigh", "branch", "pairs",
		"rotate", "rotate256", "rotate_any", "move_slots", "attend_exact", "merge", "merge_few",
		"conv", "conv_advance", "conv_replay", "block_conv",
		"delta_prepare", "delta_finish", "delta_replay",
		"delta", "attend64", "attend128", "attend256", "attend512", "attend_wide64", "attend_wide128", "attend_wide256",
	}[k]
}

func (d *device) loadKernels() error {
	if card := d.stream; card.Major < 8 {
		return fmt.Errorf("%s has compute capability %d.%d, but 8.0 (Ampere) or newer is needed", card.Name, card.Major, card.Minor)
	}
	image, err := kernels.Image(d.hopper)
	if err == nil {
		err = d.stream.Load(image)
	}
	for k := kernel(0); k < kernelCount && err == nil; k++ {
		d.functions[k], err = d.stream.Function(k.String(), d.stream.SharedBytes*int(flag(k >= deltaKernel)))
	}
	return err
}

// Types whose names end in Args, and those below, are twins of the kernels' structs. They have no implicit padding,
// since launches are compared by their bytes.

type address = driver.Address

type view struct {
	data         address
	stride, cols int32
}

type norm struct {
	weight  address
	cols    int32
	epsilon float32
}

type sums struct {
	data, bias     address
	splitStride    uint64
	stride, splits int32
}

type operand struct {
	data          address
	stride, exact int32
}

func addressOf(t backend.Tensor) address {
	if !t.Exists() {
		return 0
	}
	return t.Buffer.(*buffer).address.Plus(t.Offset * backend.ElementBytes)
}

func viewOf(t backend.Tensor) view { return view{addressOf(t), int32(t.Stride), int32(t.Cols)} }

func normOf(n backend.Norm) norm { return norm{addressOf(n.Weight), int32(n.Weight.Cols), n.Epsilon} }

func (v view) operand() operand { return operand{v.data, v.stride, 1} }

func (v view) sums() sums { return sums{data: v.data, stride: v.stride, splits: 1} }

func (v view) aligned() bool { return v.sums().aligned() }

func blocks(x, y, z, threads int) driver.Shape {
	return driver.Shape{Grid: [3]int32{int32(x), int32(y), int32(z)}, Threads: int32(threads)}
}

// perColumn is a thread for each column of each row.
func perColumn(rows, cols, most int) driver.Shape {
	threads := min(most, roundUp(max(cols, 1), warpLanes))
	return blocks(rows, ceilDiv(cols, threads), 1, threads)
}

const warpLanes = 32
