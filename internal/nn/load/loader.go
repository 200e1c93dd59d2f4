// Package load reads a checkpoint's config and puts its tensors on a device, as the layers of a model.
package load

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/weight"
)

// Tensors is an open checkpoint.
type Tensors interface {
	Tensor(name string) (weight.Tensor, bool)
	Names() []string
	Close() error
}

// A Source is a checkpoint and how to load it.
type Source struct {
	Name      string // for messages
	Config    []byte
	EndTokens []int32
	Tensors   Tensors
	// Invent, if set, supplies the tensors that are missing, for benchmarks on random weights.
	Invent func(name string, shape []int) weight.Tensor
	// Interrupted, if set, is asked before each matrix, and its error ends the loading.
	Interrupted func() error
	// Unread, if set, is told the keys of the config that the model does not read and that might matter.
	Unread func(keys []string)

	Device   backend.Backend
	Format   backend.Format
	Inexact  bool // as in backend.Weights
	Rollback cache.Policy
	Buckets  []int
}

// SourceOf returns what a models.Source holds.
func SourceOf(source opaque.Holder[Source]) Source { return *opaque.Open(source) }

// A Loader puts a checkpoint's tensors on a device. After its first error it loads nothing more and returns
// zero values, so a model is put together without checks and Finish reports the outcome.
type Loader struct {
	Source

	states  []*backend.StateSpec // as layers declare them
	used    map[string]bool
	owned   []interface{ Free() }
	bytes   int
	idle    int
	rounded bool // some matrix is not in float32
	err     error
}

// NewLoader starts loading a source.
func NewLoader(source Source) *Loader { return &Loader{Source: source, used: map[string]bool{}} }

// ModelType is the architecture that a config names, or "".
func ModelType(config []byte) string {
	var c struct {
		ModelType string `json:"model_type"`
	}
	_ = json.Unmarshal(config, &c) // a broken config names none
	return c.ModelType
}

// ReadConfig decodes and checks config.json. The settings of a multimodal model's text_config take precedence.
func (l *Loader) ReadConfig(config interface{ Check() error }, modelTypes ...string) error {
	if found := ModelType(l.Config); len(modelTypes) > 0 && !slices.Contains(modelTypes, found) {
		l.FailConfig(fmt.Errorf("model_type is %q, not %s", found, strings.Join(modelTypes, " or ")))
		return l.err
	}
	var nested struct {
		Text json.RawMessage `json:"text_config"`
		Tied bool            `json:"tie_word_embeddings"`
	}
	err := errors.Join(json.Unmarshal(l.Config, config), json.Unmarshal(l.Config, &nested))
	if err == nil && nested.Text != nil {
		err = json.Unmarshal(nested.Text, config)
	}
	if err == nil && nested.Tied { // the head belongs to the outer model
		err = json.Unmarshal([]byte(`{"tie_word_embeddings": true}`), config)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		key := wrong.Field[strings.LastIndex(wrong.Field, ".")+1:]
		err = fmt.Errorf("%s is %s, but must be of type %s", key, wrong.Value, wrong.Type)
	}
	if err == nil {
		err = config.Check()
	}
	if l.Unread != nil {
		l.Unread(unreadKeys(config, l.Config, nested.Text))
	}
	l.FailConfig(err)
	return l.err
}

// Fail records err if it is the first.
func (l *Loader) Fail(err error) {
	if l.err == nil && err != nil {
		l.err = fmt.Errorf("%s: %w", l.Name, err)
	}
}

// FailConfig is Fail for a fault in config.json.
func (l *Loader) FailConfig(err error) {
	if err != nil {
		l.Fail(fmt.Errorf("config.json: %w", err))
	}
}

// Failed reports whether an error is recorded.
func (l *Loader) Failed() bool { return l.err != nil }

// Ignore lets the tensors whose names contain any of the parts go unused.
func (l *Loader) Ignore(parts ...string) {
	l.IgnoreIf(func(name string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(name, part) })
	})
}

// IgnoreIf lets the tensors whose names pass a test go unused.
func (l *Loader) IgnoreIf(test func(name string) bool) {
	for _, name := range l.Tensors.Names() {
		if test(name) {
			l.used[name] = true
		}
	}
}

// Finish returns the first error, after freeing what was loaded. A tensor left unused is an error, since it
// means that the checkpoint computes something that we do not.
func (l *Loader) Finish() error {
	for _, name := range l.Tensors.Names() {
		if !l.used[name] && !l.isZeroBias(name) {
			l.Fail(fmt.Errorf("tensor %s is unused: config.json does not match it, or this variant is not supported", name))
		}
	}
	l.Fail(l.Device.Sync())
	if l.err != nil {
		l.Free()
	}
	return l.err
}

// isZeroBias recognises what GPTQ's tools write for a layer that has no bias.
func (l *Loader) isZeroBias(name string) bool {
	t, _ := l.Tensors.Tensor(name)
	if l.Failed() || !strings.HasSuffix(name, ".bias") {
		return false
	}
	values, err := t.Floats()
	return err == nil && !slices.ContainsFunc(values, func(value float32) bool { return value != 0 })
}

// Bytes is the size of the loaded matrices, but for those from Table.
func (l *Loader) Bytes() int { return l.bytes }

// IdleBytes is the part of Bytes that belongs to experts which one row does not choose.
func (l *Loader) IdleBytes() int { return l.idle }

// Exact reports whether every matrix so far is in float32, as keys and values then are too.
func (l *Loader) Exact() bool { return !l.rounded }

// Free releases all that was loaded.
func (l *Loader) Free() {
	for _, owned := range l.owned {
		owned.Free()
	}
	l.owned = nil
}

// Declare adds a layer to the named state. It returns the state's index and the layer's index in it.
func (l *Loader) Declare(spec backend.StateSpec) (state, layer int) {
	state = l.findState(spec.Name)
	if state < 0 {
		state, l.states = len(l.states), append(l.states, &spec)
	}
	l.states[state].KV.Layers++
	return state, l.states[state].KV.Layers - 1
}

func (l *Loader) findState(name string) int {
	return slices.IndexFunc(l.states, func(s *backend.StateSpec) bool { return s.Name == name })
}

// Borrow declares another model's states, for layers that only read them.
func (l *Loader) Borrow(specs []backend.StateSpec) {
	for _, spec := range specs {
		l.states = append(l.states, &spec)
	}
}

// Specs lists the declared states.
func (l *Loader) Specs() []backend.StateSpec {
	specs := make([]backend.StateSpec, len(l.states))
	for i, state := range l.states {
		specs[i] = *state
	}
	return specs
}

// Caches returns the factory for the declared states. Call it after the last matrix is loaded.
func (l *Loader) Caches(overrides map[string]string) *cache.Factory {
	for _, state := range l.states {
		state.KV.Exact = l.Exact()
		state.KV.Quantised = !l.Exact() && backend.QuantisesKV(l.Device) && state.KV.Dim <= backend.MaxQuantisedDim
	}
	factory, err := cache.NewFactory(l.Device, l.Specs(), overrides, l.Rollback) //nolint:staticcheck // It is deprecated only for other modules.
	l.FailConfig(err)
	return factory
}
