package checkpoint

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

var safetensorsEncodings = []weight.Encoding{
	weight.F32, weight.F16, weight.BF16, weight.I64, weight.Bool,
	weight.I32, weight.U32, weight.I8, weight.U8, weight.E4M3, weight.E5M2, weight.E8M0,
}

// readSafetensors adds the tensors of one file.
func readSafetensors(file *io.SectionReader, into tensorSet) error {
	var prefix [8]byte
	if n, _ := file.ReadAt(prefix[:], 0); n < len(prefix) {
		return damaged("has only %d bytes", n)
	}
	length := binary.LittleEndian.Uint64(prefix[:])
	if length > uint64(min(file.Size()-8, maxJSONBytes)) {
		if isPickle(file) {
			return errPickle
		}
		return damaged("claims a header of %d bytes in a file of %d", length, file.Size())
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(tail(file, 8), text); err != nil {
		return err
	}
	var header map[string]json.RawMessage
	if err := json.Unmarshal(text, &header); err != nil {
		return damaged("header: %w", describeJSON(err, text))
	}
	delete(header, "__metadata__")

	var extents []extent
	for _, name := range slices.Sorted(maps.Keys(header)) {
		e, err := safetensorsExtent(name, header[name])
		if err != nil {
			return err
		}
		extents = append(extents, e)
	}
	return into.place(extents, tail(file, 8+int64(length)), 1)
}

func safetensorsExtent(name string, text []byte) (extent, error) {
	if err := checkName("a tensor", name); err != nil {
		return extent{}, err
	}
	var entry struct {
		DType   string  `json:"dtype"`
		Shape   []int   `json:"shape"`
		Offsets []int64 `json:"data_offsets"`
	}
	if json.Unmarshal(text, &entry) != nil || len(entry.Offsets) != 2 {
		return extent{}, damaged("tensor %q lacks a valid dtype, shape or data_offsets", name)
	}
	i := slices.IndexFunc(safetensorsEncodings, func(e weight.Encoding) bool { return e.String() == entry.DType })
	if i < 0 {
		return extent{}, fmt.Errorf("tensor %q has the unsupported dtype %.20q; use the model's BF16 release, or a GGUF file", name, entry.DType)
	}
	e, err := newExtent(weight.Tensor{Name: name, Encoding: safetensorsEncodings[i], Shape: entry.Shape}, entry.Offsets[0])
	if err == nil && entry.Offsets[1]-e.offset != e.size {
		err = damaged("tensor %q of shape %v takes %d bytes, but its data_offsets are %v", name, e.Shape, e.size, entry.Offsets)
	}
	return e, err
}
