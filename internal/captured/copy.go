package captured

import (
	"slices"

	"github.com/specdec/specdec/internal/backend"
)

// A Copier puts states in a tensor, by way of the host only if they are not on its device. It holds scratch memory.
type Copier struct{ staged []float32 }

// Copy fills dst from a view's rows, starting at first, with the listed layers side by side.
// The columns of a layer that is not stored are left with no meaning.
func (c *Copier) Copy(device backend.Backend, dst backend.Tensor, v *View, first int, layers []int) {
	if v.Device == nil || v.Device.device != device {
		c.upload(device, dst, v, first, layers)
		return
	}
	// Rows that are adjacent in the table take one copy.
	for from, to := 0, 1; to <= dst.Rows; to++ {
		if to == dst.Rows || v.Row(first+to) != v.Row(first+to-1)+1 {
			copyLayers(device, dst.Slice(from, to-from), v.Device.tensor.Slice(v.Row(first+from), to-from), v, layers)
			from = to
		}
	}
}

func copyLayers(device backend.Backend, dst, src backend.Tensor, v *View, layers []int) {
	if slices.Equal(layers, v.Stored) {
		device.Copy(dst, src)
		return
	}
	for i, layer := range layers {
		if at := slices.Index(v.Stored, layer); at >= 0 {
			device.Copy(dst.Columns(i*v.Hidden, v.Hidden), src.Columns(at*v.Hidden, v.Hidden))
		}
	}
}

func (c *Copier) upload(device backend.Backend, dst backend.Tensor, v *View, first int, layers []int) {
	c.staged = slices.Grow(c.staged[:0], dst.Rows*dst.Cols)[:dst.Rows*dst.Cols]
	for row := range dst.Rows {
		for i, layer := range layers {
			if slices.Contains(v.Stored, layer) {
				copy(c.staged[row*dst.Cols+i*v.Hidden:], v.At(first+row, layer))
			}
		}
	}
	device.Write(dst, c.staged)
}
