package capture

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

const maxHeaderBytes = 1 << 20

// ReadFile reads a file that a Writer wrote. It leaves out any final states and loss mask.
func ReadFile(path string) (tokens []int32, states States, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, States{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		tokens, states, err = read(bufio.NewReader(file), info.Size())
	}
	if err != nil {
		return nil, States{}, fmt.Errorf("%s: %w", path, err)
	}
	return tokens, states, nil
}

func read(r io.Reader, size int64) ([]int32, States, error) {
	header, layers, err := readHeader(r, size)
	if err != nil {
		return nil, States{}, err
	}
	width := map[string]int{"F32": 4, "BF16": 2}[header.States.DType]
	values := make([]float32, header.States.Offsets[1]/int64(width))
	buffer := make([]byte, 1<<16)
	for part := range slices.Chunk(values, len(buffer)/width) {
		if _, err := io.ReadFull(r, buffer[:width*len(part)]); err != nil {
			return nil, States{}, err
		}
		for i := range part {
			if width == 2 {
				part[i] = weight.FromBF16(binary.LittleEndian.Uint16(buffer[2*i:]))
			} else {
				part[i] = math.Float32frombits(binary.LittleEndian.Uint32(buffer[4*i:]))
			}
		}
	}
	if _, err := io.CopyN(io.Discard, r, header.Tokens.Offsets[0]-header.States.Offsets[1]); err != nil {
		return nil, States{}, err
	}
	tokens := make([]int32, header.Tokens.Shape[0])
	for i := range tokens {
		if _, err := io.ReadFull(r, buffer[:8]); err != nil {
			return nil, States{}, err
		}
		tokens[i] = int32(binary.LittleEndian.Uint64(buffer))
	}
	states, err := New(layers, int(header.States.Shape[2]), values)
	return tokens, states, err
}

func readHeader(r io.Reader, size int64) (h fileHeader, layers []int, err error) {
	var length uint64
	if binary.Read(r, binary.LittleEndian, &length) != nil || length > uint64(min(size-8, maxHeaderBytes)) {
		return h, nil, errors.New("it is cut short, or is no safetensors file")
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(r, text); err != nil {
		return h, nil, err
	}
	if json.Unmarshal(text, &h) != nil || json.Unmarshal([]byte(h.Metadata.Layers), &layers) != nil {
		return h, nil, errors.New("its header does not list captured layers, so specdec did not write it")
	}
	if h.Metadata.Version != "1" && h.Metadata.Version != "2" {
		return h, nil, fmt.Errorf("it has version %q, and this build reads up to 2; use a newer specdec", h.Metadata.Version)
	}
	if !h.fills(size-8-int64(length), layers) {
		return h, nil, fmt.Errorf("its %d bytes do not match its header; it is damaged or cut short", size)
	}
	return h, layers, nil
}

// fills reports whether the header is the one that a Writer gives to that many bytes of data.
func (h fileHeader) fills(size int64, layers []int) bool {
	shape := h.States.Shape
	if len(shape) != 3 || len(layers) == 0 || shape[0] < 0 || shape[2] < 1 || shape[2] > math.MaxInt32 {
		return false
	}
	f := Format{layers, int(shape[2]), h.States.DType == "BF16", h.Final.Shape != nil, h.Mask.Shape != nil}
	if _, _, tokenBytes := f.header(1); size%tokenBytes != 0 || size/tokenBytes != shape[0] {
		return false
	}
	want, _, _ := f.header(shape[0])
	return bytes.Equal(mustJSON(h), mustJSON(want))
}
