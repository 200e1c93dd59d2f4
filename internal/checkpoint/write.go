package checkpoint

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"maps"
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

// WriteSafetensors streams tensors to one file. Quantised ones become BF16.
func WriteSafetensors(w io.Writer, tensors map[string]weight.Tensor) error {
	names, offset := slices.Sorted(maps.Keys(tensors)), 0
	header := map[string]any{"__metadata__": map[string]string{"format": "pt"}}
	for _, name := range names {
		t := tensors[name]
		if !slices.Contains(safetensorsEncodings, t.Encoding) {
			t.Encoding = weight.BF16
		}
		end := offset + t.Rows()*t.RowBytes()
		header[name] = map[string]any{"dtype": t.Encoding.String(), "shape": append([]int{}, t.Shape...), "data_offsets": []int{offset, end}}
		offset = end
	}
	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	for len(text)%8 != 0 { // Readers that map the file want its data aligned.
		text = append(text, ' ')
	}
	_, err = w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...))
	for i := 0; i < len(names) && err == nil; i++ {
		err = writeTensor(w, tensors[names[i]])
	}
	return err
}

func writeTensor(w io.Writer, t weight.Tensor) error {
	if slices.Contains(safetensorsEncodings, t.Encoding) {
		size := int64(t.Rows() * t.RowBytes())
		_, err := io.CopyN(w, io.NewSectionReader(t.Data, 0, size), size)
		return err
	}
	for row := range t.Rows() {
		values, err := t.Slice(row, 1).Floats()
		if err == nil {
			_, err = w.Write(weight.AppendBF16(nil, values))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
