package adapted

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

// Pack returns a Map in the small form that programs embed: a line of JSON, and then the weights in GGUF's Q8_0 blocks.
func (m Map) Pack() ([]byte, error) {
	values, err := m.Weights.Floats()
	if err != nil {
		return nil, err
	}
	packed, err := json.Marshal(m)
	packed = append(packed, '\n')
	levels, scales := make([]byte, len(values)), make([]float32, len(values)/weight.BlockValues)
	// Only a map's direction matters, so it is scaled to where float16 is precise.
	largest := max(slices.Max(values), -slices.Min(values))
	for i := range values {
		values[i] *= 1024 / largest
	}
	weight.SearchingQuantizer(8).Quantize(levels, scales, values)
	for i, level := range levels {
		if i%weight.BlockValues == 0 {
			packed = binary.LittleEndian.AppendUint16(packed, weight.ToF16(scales[i/weight.BlockValues]))
		}
		packed = append(packed, level^0x80)
	}
	return packed, err
}

// Unpack reads what Pack wrote.
func Unpack(packed []byte) (m Map, err error) {
	header, blocks, _ := bytes.Cut(packed, []byte("\n"))
	if err := cmp.Or(json.Unmarshal(header, &m), m.Check()); err != nil {
		return m, err
	}
	cols := len(m.Taps) * m.TargetHidden
	rowBytes := weight.Q8Zero.Bytes(cols)
	if rowBytes < 1 || cols%weight.BlockValues != 0 || len(blocks)%rowBytes != 0 {
		return m, fmt.Errorf("%d bytes are no whole rows of %d weights", len(blocks), cols)
	}
	m.Weights = weight.Tensor{Name: MapName, Encoding: weight.Q8Zero, Shape: []int{len(blocks) / rowBytes, cols}, Data: bytes.NewReader(blocks)}
	return m, nil
}
