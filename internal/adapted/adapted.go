// Package adapted writes the folder of a block drafter that was moved to another target, and finds it again.
//
// The folder is a checkpoint in the drafter's format. It has the drafter's layers, the embedding and head of the model that
// the drafter was trained for, which is called the donor, and a new fc.weight that reads the new target's layers.
package adapted

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/journal"
	"github.com/specdec/specdec/internal/weight"
)

// Version is that of a Record, and of the folder that it describes.
const Version = 1

// MapName is the tensor that leads from a target's captures to a drafter's context.
const MapName = "fc.weight"

const recordKey = "specdec_adapted"

// A Record is the member of config.json that says where an adapted drafter came from.
type Record struct {
	Version      int    `json:"version"`
	Target       string `json:"target"`
	TargetDigest string `json:"target_digest"`
	Drafter      string `json:"drafter"`
	Donor        string `json:"donor"`
	Tokens       int    `json:"tokens"`
	// These are tokens a round on held-out text.
	Acceptance       float64 `json:"acceptance_length"`
	LookupAcceptance float64 `json:"lookup_acceptance_length"`
	// Setup lets the same run see that its work is done.
	Setup map[string]string `json:"setup,omitempty"`
}

// Check refuses a Record from a later release. A nil Record, as other drafters have, passes.
func (r *Record) Check() error {
	if r == nil {
		return nil
	}
	return journal.CheckVersion(recordKey, r.Version, Version)
}

// A Map is what fitting gives.
type Map struct {
	Record
	Taps         []int `json:"target_layer_ids"`
	TargetLayers int   `json:"num_target_layers"`
	TargetHidden int   `json:"target_hidden_size"`
	// Weights has a row for each channel of the drafter, and a column for each channel of each tap.
	Weights weight.Tensor `json:"-"`
	// EmbeddingScale is the donor's.
	EmbeddingScale float32 `json:"-"`
}

// Config is the drafter's config.json, changed to read the Map's target. It keeps the drafter's dialect.
func (m Map) Config(drafter *checkpoint.Checkpoint) ([]byte, error) {
	var config map[string]any
	decoder := json.NewDecoder(bytes.NewReader(drafter.Config))
	decoder.UseNumber()
	if err := decoder.Decode(&config); err != nil {
		return nil, fmt.Errorf("%s: config.json: %w", drafter.Name, err)
	}
	nested, _ := config["dflash_config"].(map[string]any)
	for key, value := range map[string]any{"target_layer_ids": m.Taps, "num_target_layers": m.TargetLayers} {
		config[key] = value
		if nested[key] != nil {
			nested[key] = value
		}
	}
	// The donor's depth would contradict num_target_layers.
	delete(config, "target_num_hidden_layers")
	delete(nested, "target_num_hidden_layers")
	if config["aux_hidden_state_layer_ids"] != nil { // These count the input of a layer, not its output.
		inputs := slices.Clone(m.Taps)
		for i := range inputs {
			inputs[i]++
		}
		config["aux_hidden_state_layer_ids"] = inputs
	}
	// A drafter would take the scale from its target, unless it is speculators'.
	if m.EmbeddingScale != 0 && config["input_embedding_scale"] == nil && config["speculators_model_type"] == nil {
		config["input_embedding_scale"] = m.EmbeddingScale
	}
	config["target_hidden_size"], config[recordKey] = m.TargetHidden, m.Record
	return json.MarshalIndent(config, "", "  ")
}

// WriteWeights writes model.safetensors.
func (m Map) WriteWeights(w io.Writer, drafter, donor *checkpoint.Checkpoint) error {
	tensors := map[string]weight.Tensor{}
	for _, name := range drafter.Names() {
		tensors[name], _ = drafter.Tensor(name)
	}
	tensors[MapName] = m.Weights
	if err := addTables(tensors, donor); err != nil {
		return fmt.Errorf("%s: %w", donor.Name, err)
	}
	return checkpoint.WriteSafetensors(w, tensors)
}

// addTables gives a drafter the donor's embedding and head in place of those that it lacks. A head that is the
// embedding is left out.
func addTables(tensors map[string]weight.Tensor, donor *checkpoint.Checkpoint) error {
	const embeddingName, headName = "embed_tokens.weight", "lm_head.weight"
	names := donor.Names()
	i := slices.IndexFunc(names, func(name string) bool {
		return strings.HasSuffix(name, "model."+embeddingName) // A multimodal model has a longer prefix.
	})
	head, untied := donor.Tensor(headName)
	embedding := head
	if i >= 0 {
		embedding, _ = donor.Tensor(names[i])
	} else if !untied {
		return errors.New("it has no embedding")
	}
	if !untied {
		head = embedding
	}
	_, ownEmbedding := tensors[embeddingName]
	if !ownEmbedding {
		tensors[embeddingName] = embedding
	}
	offsets, reduced := tensors["d2t"]
	if _, ownHead := tensors[headName]; ownHead || !untied && !ownEmbedding && !reduced {
		return nil
	}
	if reduced {
		var err error
		if head, err = reduce(head, offsets); err != nil {
			return err
		}
	}
	tensors[headName] = head
	return nil
}

// reduce keeps the rows of a head that a drafter's smaller vocabulary has. Offsets lead from its tokens to the donor's.
func reduce(head, offsets weight.Tensor) (weight.Tensor, error) {
	values, err := offsets.Floats()
	rows := make([]byte, len(values)*head.RowBytes())
	for i := 0; i < len(values) && err == nil; i++ {
		err = head.ReadRows(rows[i*head.RowBytes():][:head.RowBytes()], i+int(values[i]))
	}
	head.Shape, head.Data = []int{len(values), head.Cols()}, bytes.NewReader(rows)
	return head, err
}
