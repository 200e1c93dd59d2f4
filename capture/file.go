package capture

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

// A Format says what a file holds besides token_ids, I64 of shape [tokens], and hidden_states, of shape
// [tokens, layers, hidden].
type Format struct {
	Layers []int
	Hidden int
	// BF16 stores states in that type and not in F32.
	BF16 bool
	// Final adds final_hidden_state, of shape [tokens, hidden]: the last layer's after the final norm.
	Final bool
	// LossMask adds loss_mask, I64 of shape [tokens], which is 1 for the tokens of the answer.
	LossMask bool
}

// A fileHeader is the safetensors header of a capture. Its tensors are those of vLLM's hidden-state files.
// The version is 1 if it has only those, in F32, and otherwise 2.
type fileHeader struct {
	Metadata struct {
		Version string `json:"version"`
		Layers  string `json:"layers"` // a JSON list, as metadata holds only strings
	} `json:"__metadata__"`
	States tensorEntry `json:"hidden_states"`
	Final  tensorEntry `json:"final_hidden_state,omitzero"`
	Tokens tensorEntry `json:"token_ids"`
	Mask   tensorEntry `json:"loss_mask,omitzero"`
}

type tensorEntry struct {
	DType   string   `json:"dtype"`
	Shape   []int64  `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`
}

// header also returns its length, which does not depend on tokens because that is known last, and that of the data.
func (f Format) header(tokens int64) (h fileHeader, length int, data int64) {
	next := func(dtype string, size int64, shape ...int64) tensorEntry {
		for _, n := range shape {
			size *= n
		}
		data += size
		return tensorEntry{dtype, shape, [2]int64{data - size, data}}
	}
	dtype, size, room := "F32", int64(4), 384
	if f.BF16 {
		dtype, size = "BF16", 2
	}
	h.Metadata.Version, h.Metadata.Layers = "1", string(mustJSON(f.Layers))
	if f.BF16 || f.Final || f.LossMask {
		h.Metadata.Version, room = "2", 704
	}
	h.States = next(dtype, size, tokens, int64(len(f.Layers)), int64(f.Hidden))
	if f.Final {
		h.Final = next(dtype, size, tokens, int64(f.Hidden))
	}
	h.Tokens = next("I64", 8, tokens)
	if f.LossMask {
		h.Mask = next("I64", 8, tokens)
	}
	return h, (len(h.Metadata.Layers) + room) &^ 7, data
}

// Size is the bytes of a file with that many tokens.
func (f Format) Size(tokens int) int64 {
	_, length, data := f.header(int64(tokens))
	return 8 + int64(length) + data
}

func (f Format) headerText(tokens int) []byte {
	h, length, _ := f.header(int64(tokens))
	text := append(binary.LittleEndian.AppendUint64(nil, uint64(length)), mustJSON(h)...)
	return append(text, slices.Repeat([]byte{' '}, 8+length-len(text))...)
}

func mustJSON(value any) []byte {
	text, _ := json.Marshal(value) // Numbers and strings always encode.
	return text
}

// A Writer streams one sequence's states to a safetensors file. The file appears only when Close succeeds.
type Writer struct {
	path   string
	file   *os.File
	out    *bufio.Writer
	format Format
	count  int
	state  []byte
	// These follow the states in the file.
	final, tokens, mask []byte
}

// Create starts a file for the states of layers, in that order and in F32.
func Create(path string, layers []int, hidden int) (*Writer, error) {
	return Format{Layers: layers, Hidden: hidden}.Create(path)
}

// Create starts a file in the format.
func (f Format) Create(path string) (*Writer, error) {
	if len(f.Layers) == 0 || f.Hidden < 1 {
		return nil, fmt.Errorf("%s: a capture needs layers and a hidden size, and has %v and %d", path, f.Layers, f.Hidden)
	}
	file, err := os.Create(path + ".partial")
	if err != nil {
		return nil, err
	}
	f.Layers = slices.Clone(f.Layers)
	w := &Writer{path: path, file: file, out: bufio.NewWriterSize(file, 1<<16), format: f}
	_, _ = w.out.Write(f.headerText(0)) // The buffer keeps its first error for Close.
	return w, nil
}

// Write appends tokens and their states, which may hold more layers than the file.
func (w *Writer) Write(tokens []int32, states States) error {
	return w.WriteAll(tokens, states, nil, 0)
}

// WriteAll is Write for a Format with more. Final is laid out as [token, hidden], and the answer begins at that
// index of tokens, which may lie outside them.
func (w *Writer) WriteAll(tokens []int32, states States, final []float32, answer int) error {
	f := w.format
	if states.Len() != len(tokens) || f.Final && len(final) != len(tokens)*f.Hidden {
		return fmt.Errorf("%s: %d tokens came with the states of %d, and %d final ones", w.path, len(tokens), states.Len(), len(final)/f.Hidden)
	}
	for _, layer := range f.Layers {
		if len(tokens) > 0 && len(states.At(0, layer)) != f.Hidden {
			return fmt.Errorf("%s: the states lack layer %d of size %d", w.path, layer, f.Hidden)
		}
	}
	for i, token := range tokens {
		for _, layer := range f.Layers {
			w.state = weight.AppendFloats(w.state[:0], states.At(i, layer), f.BF16)
			if _, err := w.out.Write(w.state); err != nil {
				return err
			}
		}
		w.tokens = binary.LittleEndian.AppendUint64(w.tokens, uint64(token))
		if f.LossMask {
			w.mask = binary.LittleEndian.AppendUint64(w.mask, uint64(min(max(i-answer+1, 0), 1)))
		}
	}
	if w.count += len(tokens); f.Final {
		w.final = weight.AppendFloats(w.final, final, f.BF16)
	}
	return nil
}

// Close completes the file and gives it its name.
func (w *Writer) Close() error {
	for _, part := range [][]byte{w.final, w.tokens, w.mask} {
		_, _ = w.out.Write(part)
	}
	err := w.out.Flush()
	if err == nil {
		_, err = w.file.WriteAt(w.format.headerText(w.count), 0)
	}
	if err = errors.Join(err, w.file.Sync(), w.file.Close()); err == nil {
		err = os.Rename(w.file.Name(), w.path)
	}
	if err != nil {
		w.Discard()
	}
	return err
}

// Discard drops an unfinished file. After Close it does nothing.
func (w *Writer) Discard() {
	_ = w.file.Close()
	_ = os.Remove(w.file.Name())
}
