package eval

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/eval/internal/arrowfile"
	"github.com/specdec/specdec/eval/internal/torchfile"
	"github.com/specdec/specdec/internal/journal"
	"github.com/specdec/specdec/internal/weight"
)

// A Layout is the files that another project's trainer reads. The zero value is our own.
type Layout string

// The trainers' layouts.
const (
	// SpeculatorsLayout is a Hugging Face dataset of tokens and masks, and hidden_states/hs_N.safetensors for row N.
	SpeculatorsLayout Layout = "speculators"
	// SpecForgeLayout is a PyTorch .ckpt file for each turn, which serves its DFlash, DSpark and EAGLE-3 trainers.
	SpecForgeLayout Layout = "specforge"
)

func (c *capturer) fileName(d *dialogue, t *turn) string {
	switch c.folder.Layout {
	case SpeculatorsLayout:
		return fmt.Sprintf("hidden_states/hs_%d.safetensors", c.summary.Files)
	case SpecForgeLayout:
		return strings.TrimSuffix(fileName(d, t), ".safetensors") + ".ckpt"
	}
	return fileName(d, t)
}

// lossMask is 1 for the tokens of the answer.
func lossMask(e capture.Entry) []int64 {
	mask := make([]int64, len(e.Tokens))
	for i := e.PromptLength; i < len(mask); i++ {
		mask[i] = 1
	}
	return mask
}

func widened(tokens []int32) []int64 {
	wide := make([]int64, len(tokens))
	for i, token := range tokens {
		wide[i] = int64(token)
	}
	return wide
}

// writeSpecForge stores the states once, under the name that each of its trainers asks for.
func (c *capturer) writeSpecForge(ctx context.Context, e capture.Entry) error {
	m, n := &c.folder.manifest, len(e.Tokens)
	kind := map[bool]string{false: torchfile.Float, true: torchfile.BFloat16}[m.BF16]
	layers := torchfile.Tensor{Names: []string{"hidden_states", "aux_hidden_state"}, Storage: kind, Shape: []int{1, n, len(m.Layers) * m.Hidden}}
	last := torchfile.Tensor{Names: []string{"target_last_hidden_states", "hidden_state"}, Storage: kind, Shape: []int{1, n, m.Hidden}}
	err := c.eachChunk(ctx, e, func(_ int, states capture.States, final []float32) error {
		for token := range states.Len() {
			for _, layer := range m.Layers {
				layers.Data = weight.AppendFloats(layers.Data, states.At(token, layer), m.BF16)
			}
		}
		last.Data = weight.AppendFloats(last.Data, final, m.BF16)
		return nil
	})
	if err != nil {
		return err
	}
	longs := func(name string, values []int64) torchfile.Tensor {
		data, _ := binary.Append(nil, binary.LittleEndian, values) // Their size is fixed.
		return torchfile.Tensor{Names: []string{name}, Storage: torchfile.Long, Shape: []int{n}, Data: data}
	}
	return journal.WriteFile(c.folder.path(e.File), func(w io.Writer) error {
		return torchfile.WriteTensors(w, longs("input_ids", widened(e.Tokens)), longs("loss_mask", lossMask(e)), layers, last)
	})
}

// writeDataset writes what speculators' prepare_data.py would: a dataset as save_to_disk leaves it, and how often
// each token stands in an answer.
func (c *capturer) writeDataset() error {
	const dataFile = "data-00000-of-00001.arrow"
	counts := map[int32]int{}
	if err := journal.WriteFile(c.folder.path(dataFile), func(w io.Writer) error { return c.writeRows(w, counts) }); err != nil {
		return err
	}
	state := map[string]any{
		"_data_files": []map[string]string{{"filename": dataFile}}, "_fingerprint": hashOf(c.keys)[:16], "_split": nil,
		"_format_type": "torch", "_format_columns": nil, "_format_kwargs": struct{}{}, "_output_all_columns": false,
	}
	ids := make([]string, len(c.folder.Layers))
	for i, layer := range c.folder.Layers {
		ids[i] = fmt.Sprint(layer + 1)
	}
	c.Note("speculators counts layers from 1, so give its trainer --target-layer-ids " + strings.Join(ids, " "))
	return errors.Join(
		journal.WriteFile(c.folder.path("token_freq.pt"), func(w io.Writer) error { return torchfile.WriteCounts(w, counts) }),
		journal.WriteJSON(c.folder.path("dataset_info.json"), struct{}{}),
		journal.WriteJSON(c.folder.path("state.json"), state))
}

func (c *capturer) writeRows(w io.Writer, counts map[int32]int) error {
	const batchRows = 256
	columns := []arrowfile.Column{{Name: "input_ids", List: true}, {Name: "loss_mask", List: true}, {Name: "seq_len"}}
	if err := arrowfile.WriteSchema(w, columns); err != nil {
		return err
	}
	for keys := range slices.Chunk(c.keys, batchRows) {
		var rows []arrowfile.Row
		for _, key := range keys {
			e, err := c.folder.index.At(c.folder.places[key])
			if err != nil {
				return err
			}
			rows = append(rows, arrowfile.Row{widened(e.Tokens), lossMask(e), {int64(len(e.Tokens))}})
			for _, token := range e.Tokens[e.PromptLength:] {
				counts[token]++
			}
		}
		if err := arrowfile.WriteBatch(w, columns, rows); err != nil {
			return err
		}
	}
	return arrowfile.WriteEnd(w)
}
