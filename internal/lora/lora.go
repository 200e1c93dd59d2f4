// Package lora merges an adapter that peft saved into a model's tensors. A merged tensor is computed as it is read,
// so loading holds no second copy of the model.
package lora

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/weight"
)

// The tables that a model may tie, by the names that Merge knows them under.
const (
	embedding = "model.embed_tokens.weight"
	head      = "lm_head.weight"
)

const mergeElsewhere = "merge it with peft's merge_and_unload and load the result"

// Tensors are found by their names.
type Tensors = map[string]weight.Tensor

// A Model is what an adapter is merged into.
type Model struct {
	Tensors Tensors
	// Tied is the config's tie_word_embeddings.
	Tied bool
	// Exact gives merged tensors in F32, for a caller that rounds them itself. Otherwise they keep their
	// encoding, except that quantised ones are Expanded and so take 8 bits: fewer would drown the adapter's change.
	Exact bool
}

// A merger holds a model's tensors under their text-only names, since an adapter for the text model of a
// multimodal checkpoint may have been trained on either layout.
type merger struct {
	*Config
	tensors Tensors
	exact   bool
}

func textOnly(name string) string { return strings.Replace(name, "language_model.", "", 1) }

// Merge returns the model's tensors as the adapter changes them, and the vocabulary's size if that has changed.
// Every tensor of the adapter must find its place.
func (c *Config) Merge(model Model, adapter Tensors) (merged Tensors, vocabulary int, err error) {
	modules, err := groupByModule(adapter)
	if err != nil {
		return nil, 0, err
	}
	m := merger{Config: c, tensors: Tensors{}, exact: model.Exact}
	for name, t := range model.Tensors {
		t.Name = name
		m.tensors[textOnly(name)] = t
	}
	before := m.tensors[embedding].Rows()
	if model.Tied {
		err = m.mergeTied(modules)
	} else {
		err = m.mergeAll(modules)
	}
	if err != nil {
		return nil, 0, err
	}
	merged = Tensors{}
	for _, t := range m.tensors {
		merged[t.Name] = t
	}
	if after := m.tensors[embedding].Rows(); after != before {
		vocabulary = after
	}
	return merged, vocabulary, nil
}

// A module is what an adapter holds for one of the model's modules, by what follows the module's name.
type module struct {
	name  string // as peft's patterns see it
	parts Tensors
}

func (o module) weightName() string { return textOnly(o.name) + ".weight" }

var (
	// wrappers are what peft and trainers put into names, the adapter's own name among them.
	wrappers   = regexp.MustCompile(`base_model\.model\.|_orig_mod\.|\._checkpoint_wrapped_module|\.modules_to_save|\.default\b`)
	tensorName = regexp.MustCompile(`^(.+?)\.(lora_.*|token_adapter\..*|(?:base_layer\.|original_module\.)?[^.]+)$`)
	// frozen marks a copy of the base's own tensor, which peft saves for an embedding or a head.
	frozen = regexp.MustCompile(`^(token_adapter\.)?(base_layer|original_module)\.`)
)

func groupByModule(adapter Tensors) ([]module, error) {
	byName := map[string]Tensors{}
	for _, name := range slices.Sorted(maps.Keys(adapter)) {
		match := tensorName.FindStringSubmatch(wrappers.ReplaceAllString(name, ""))
		switch {
		case match == nil:
			return nil, fmt.Errorf("tensor %q belongs to no module", name)
		case strings.Contains(name, "visual."): // Only the text model runs.
			continue
		case byName[match[1]] == nil:
			byName[match[1]] = Tensors{}
		}
		byName[match[1]][frozen.ReplaceAllString(match[2], "base_layer.")] = adapter[name]
	}
	if len(byName) == 0 {
		return nil, errors.New("it has no tensors for the text model; save it again")
	}
	var modules []module
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		modules = append(modules, module{name, byName[name]})
	}
	return modules, nil
}

// mergeTied gives the head and the embedding the weights that each had in training. A change to one reaches the other
// only if peft made it in the table that they share.
func (m *merger) mergeTied(modules []module) error {
	var tables []module
	for _, o := range modules {
		if name := o.weightName(); name == embedding || name == head {
			tables = append(tables, o)
		}
	}
	if len(tables) == 0 {
		return m.mergeAll(modules)
	}
	if _, ok := m.tensors[embedding]; !ok {
		m.copy(head, embedding)
	} else if _, ok := m.tensors[head]; !ok {
		m.copy(embedding, head)
	}
	for _, o := range tables {
		inPlace := module{o.name, Tensors{}}
		for part, t := range o.parts {
			if frozen.MatchString(part) || !strings.HasPrefix(part, "lora_") && !m.saves(o.name) {
				inPlace.parts[part] = t
				delete(o.parts, part)
			}
		}
		if len(inPlace.parts) == 0 {
			continue
		}
		if err := m.mergeAll([]module{inPlace}); err != nil {
			return err
		}
		m.copy(o.weightName(), map[string]string{embedding: head, head: embedding}[o.weightName()])
	}
	if !m.KeepsTying {
		return m.mergeAll(modules)
	}
	// With ensure_weight_tying, what the adapter has for the head repeats what it has for the embedding.
	err := m.mergeAll(slices.DeleteFunc(modules, func(o module) bool { return o.weightName() == head && len(tables) > 1 }))
	m.copy(embedding, head)
	return err
}

func (m *merger) copy(from, to string) {
	t, ok := m.tensors[from]
	if !ok {
		return
	}
	t.Name = to
	if existing, ok := m.tensors[to]; ok {
		t.Name = existing.Name
	}
	m.tensors[to] = t
}

func (m *merger) mergeAll(modules []module) error {
	for _, o := range modules {
		if err := m.merge(o); err != nil {
			return fmt.Errorf("module %s: %w", o.name, err)
		}
	}
	return nil
}

// merge takes from a module the parts that it understands. Whole tensors come first, since the factors add to them.
func (m *merger) merge(o module) error {
	if strings.Contains(o.name, ".experts") {
		if err := m.splitExperts(textOnly(o.name)); err != nil {
			return err
		}
	}
	for _, step := range []func(module) error{m.replaceTensors, m.replaceTokens, m.addFactors} {
		if err := step(o); err != nil {
			return err
		}
	}
	if left := slices.Sorted(maps.Keys(o.parts)); len(left) > 0 {
		return fmt.Errorf("%s is not supported, or lacks its counterpart; %s", left[0], mergeElsewhere)
	}
	return nil
}

// take removes the first of the named parts that the module has.
func (o module) take(names ...string) (weight.Tensor, bool) {
	for _, name := range names {
		if t, ok := o.parts[name]; ok {
			delete(o.parts, name)
			return t, true
		}
	}
	return weight.Tensor{}, false
}

// find returns a tensor of the model that an adapter is about to change.
func (m *merger) find(name string) (weight.Tensor, error) {
	t, ok := m.tensors[name]
	if !ok {
		return t, fmt.Errorf("the model has no tensor %s, so the adapter is for another model or task", name)
	}
	return t, nil
}

func misfit(what string, has, want any) error {
	return fmt.Errorf("%s has shape %v where the model needs %v, so the adapter is for another model", what, has, want)
}

// replaceTensors puts in what was trained whole: modules_to_save, biases, and the tables of a resized vocabulary.
func (m *merger) replaceTensors(o module) error {
	for _, part := range slices.Sorted(maps.Keys(o.parts)) {
		own := strings.TrimPrefix(part, "base_layer.") // It sorts before the trained tensor, which then replaces it.
		if strings.HasPrefix(own, "lora_") || strings.HasPrefix(own, "token_adapter.") {
			continue
		}
		trained, _ := o.take(part)
		name := textOnly(o.name) + "." + own
		base, err := m.find(name)
		if err != nil {
			return err
		}
		resized := (name == embedding || name == head) && len(trained.Shape) == 2 && trained.Cols() == base.Cols()
		if !resized && !slices.Equal(trained.Shape, base.Shape) {
			return misfit(part, trained.Shape, base.Shape)
		}
		trained.Name = base.Name
		if len(base.Shape) == 2 && trained.Encoding != base.Encoding && !m.exact { // Training in F32 must not double a matrix.
			trained = changed(trained, m.encodingFor(base), func([]float32, int) error { return nil })
		}
		m.tensors[name] = trained
	}
	return nil
}

// replaceTokens puts in the rows of trainable_token_indices.
func (m *merger) replaceTokens(o module) error {
	trained, ok := o.take("token_adapter.trainable_tokens_delta")
	if !ok {
		return nil
	}
	base, err := m.find(o.weightName())
	if err != nil {
		return err
	}
	tokens := m.tokens(o.name)
	if want := []int{len(tokens), base.Cols()}; !slices.Equal(trained.Shape, want) {
		return fmt.Errorf("trainable_tokens_delta has shape %v, but trainable_token_indices and the model give %v", trained.Shape, want)
	}
	if slices.Min(tokens) < 0 || slices.Max(tokens) >= base.Rows() {
		return fmt.Errorf("trainable_token_indices is outside the model's %d tokens; save the adapter with save_embedding_layers=True", base.Rows())
	}
	m.change(o.weightName(), withRows(tokens, trained))
	return nil
}

// change replaces a tensor of the model by an edit of it.
func (m *merger) change(name string, e edit) {
	base := m.tensors[name]
	m.tensors[name] = changed(base, m.encodingFor(base), e)
}

func (m *merger) encodingFor(base weight.Tensor) weight.Encoding {
	switch e := base.Encoding; {
	case m.exact, e == weight.F32, len(base.Shape) < 2:
		return weight.F32
	case e == weight.F16, e == weight.BF16:
		return e
	}
	return weight.Expanded
}
