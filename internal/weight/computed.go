package weight

import "io"

// Computed returns a tensor whose rows are made as they are read. fill stores whole rows, starting at row first,
// and must be safe for concurrent use.
func Computed(name string, e Encoding, shape []int, fill func(dst []byte, first int) error) Tensor {
	t := Tensor{Name: name, Encoding: e, Shape: shape}
	t.Data = computedRows{fill, int64(t.Rows()), int64(t.RowBytes())}
	return t
}

type computedRows struct {
	fill           func(dst []byte, first int) error
	rows, rowBytes int64
}

func (c computedRows) ReadAt(dst []byte, offset int64) (n int, err error) {
	end := min(offset+int64(len(dst)), c.rows*c.rowBytes)
	if offset < 0 || offset >= end {
		return 0, io.EOF
	}
	first, n := offset/c.rowBytes, int(end-offset)
	if offset%c.rowBytes == 0 && end%c.rowBytes == 0 {
		err = c.fill(dst[:n], int(first))
	} else {
		whole := make([]byte, ((end-1)/c.rowBytes+1-first)*c.rowBytes)
		err = c.fill(whole, int(first))
		copy(dst[:n], whole[offset%c.rowBytes:])
	}
	switch {
	case err != nil:
		return 0, err
	case n < len(dst):
		return n, io.EOF
	default:
		return n, nil
	}
}

// Converted returns a tensor of t's shape in another encoding. convert turns some of t's stored rows into as many new ones.
func (t Tensor) Converted(e Encoding, convert func(dst, stored []byte)) Tensor {
	return Computed(t.Name, e, t.Shape, func(dst []byte, first int) error {
		stored := make([]byte, len(dst)/e.Bytes(t.Cols())*t.RowBytes())
		if err := t.ReadRows(stored, first); err != nil {
			return err
		}
		convert(dst, stored)
		return nil
	})
}

// EveryOther returns a matrix's even rows, or from 1 its odd ones.
func (t Tensor) EveryOther(from int) Tensor {
	size := t.RowBytes()
	return Computed(t.Name, t.Encoding, []int{t.Rows() / 2, t.Cols()}, func(dst []byte, first int) error {
		both := make([]byte, 2*len(dst))
		if err := t.ReadRows(both, 2*first); err != nil {
			return err
		}
		for at := 0; at < len(dst); at += size {
			copy(dst[at:][:size], both[2*at+from*size:])
		}
		return nil
	})
}

// Mapped returns f of each value, as F32 or Expanded.
func (t Tensor) Mapped(e Encoding, f func(float32) float32) Tensor {
	return Computed(t.Name, e, t.Shape, func(dst []byte, first int) error {
		values, err := t.Slice(first, len(dst)/e.Bytes(t.Cols())).Floats()
		for i, value := range values {
			putFloat(dst[4*i:], f(value))
		}
		return err
	})
}

// Divisible returns the same numbers in an encoding whose blocks divide n, so that runs of n columns can be moved as bytes.
func (t Tensor) Divisible(n int) Tensor {
	switch e := t.Encoding; {
	case n%e.BlockSize() == 0:
		return t
	case n%BlockValues == 0:
		return t.Converted(e.Unpacked(), func(dst, stored []byte) {
			values := len(dst) / unpackedBytes * BlockValues
			levels, groups := make([]byte, values), make([]Group, values/GroupValues)
			e.Unpack(levels, groups, stored)
			PutUnpacked(dst, levels, groups)
		})
	default:
		return t.Mapped(Expanded, func(value float32) float32 { return value })
	}
}

// PutFloats stores values as F32 does.
func PutFloats(dst []byte, values []float32) {
	for i, value := range values {
		putFloat(dst[4*i:], value)
	}
}
