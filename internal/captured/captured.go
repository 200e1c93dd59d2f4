// Package captured is the inside of capture.States: hidden states on the host, or still on a device.
//
// States on a device come to the host only when somebody reads them. So every drafter takes them through the
// same method, and a built-in one copies them within the device.
package captured

import (
	"slices"
	"sync"

	"github.com/specdec/specdec/internal/backend"
)

// A View is some rows and layers of a table that is laid out as [row, stored layer, hidden].
type View struct {
	// The table is in Host, unless Device is set.
	Host   []float32
	Device *Table
	Stored []int
	Hidden int

	Rows   []int // nil for all
	Layers []int
}

// Len is the number of rows in view.
func (v *View) Len() int {
	switch {
	case v.Rows != nil:
		return len(v.Rows)
	case v.Device != nil:
		return v.Device.tensor.Rows
	case len(v.Host) == 0:
		return 0
	}
	return len(v.Host) / (len(v.Stored) * v.Hidden)
}

// Row is the table's index of a row in view.
func (v *View) Row(i int) int {
	if v.Rows != nil {
		return v.Rows[i]
	}
	return i
}

// At returns the state of a row in view after a stored layer.
func (v *View) At(i, layer int) []float32 {
	values := v.Host
	if v.Device != nil {
		values = v.Device.read()
	}
	start := (v.Row(i)*len(v.Stored) + slices.Index(v.Stored, layer)) * v.Hidden
	return values[start : start+v.Hidden : start+v.Hidden]
}

// A Table is a dense tensor that is read to the host at most once.
type Table struct {
	device backend.Backend
	tensor backend.Tensor

	mu     sync.Mutex // A drafter may read its states from several goroutines.
	values []float32
	err    error
}

// Reset makes the Table stand for another tensor.
func (t *Table) Reset(device backend.Backend, tensor backend.Tensor) {
	t.device, t.tensor, t.values, t.err = device, tensor, nil, nil
}

// Err is the failure of the read, after which the Table holds zeros.
func (t *Table) Err() error { return t.err }

func (t *Table) read() []float32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.values == nil {
		t.values, t.err = t.device.Read(t.tensor)
		if t.err != nil {
			t.values = make([]float32, t.tensor.Rows*t.tensor.Cols)
		}
	}
	return t.values
}
