package cache

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/specdec/specdec/internal/backend"
)

// The kinds of state, as a config's "states" map names them.
const (
	kindGrowing = "kv_cache"
	kindSliding = "sliding_cache"
	kindFixed   = "fixed"
)

// A handler is a built-in state.
type handler interface {
	State
	memory() []backend.Buffer
	footprint() Footprint
	// reaches reports whether the state, now at length positions, still knows what it was at n.
	reaches(n, length int) bool
	fork(n int) (handler, error)
}

// A Factory makes the caches of one built-in model or drafter. It is exported for this module's models.
// A runtime of your own calls [New] with its states.
type Factory struct {
	policy  Policy
	makers  []func() handler
	forgets bool // some state slides or is fixed
}

// NewFactory classifies a built-in model's states. One with a sequence axis grows, or slides if it has a window;
// all else is fixed, whatever its name. Overrides, by name, are "kv_cache", "sliding_cache" or "fixed".
//
// Deprecated: Only this module can supply the arguments. A runtime of your own calls [New] with its states.
func NewFactory(device backend.Backend, states []backend.StateSpec, overrides map[string]string, policy Policy) (*Factory, error) {
	if policy != "" && policy != Replay && policy != Reset {
		return nil, fmt.Errorf("unknown rollback policy %q: use replay or reset", policy)
	}
	f := &Factory{policy: policy}
	var names []string
	for _, state := range states {
		kind, overridden := overrides[state.Name]
		if !overridden {
			kind = classify(state)
		}
		maker, err := newMaker(device, state, kind)
		if err != nil {
			return nil, fmt.Errorf("states.%s: %w", state.Name, err)
		}
		f.makers, names = append(f.makers, maker), append(names, state.Name)
		f.forgets = f.forgets || kind != kindGrowing
	}
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("states names %q, but the model's states are %q", name, names)
		}
	}
	return f, nil
}

func classify(state backend.StateSpec) string {
	switch {
	case state.Recurrence != nil:
		return kindFixed
	case state.Window > 0:
		return kindSliding
	}
	return kindGrowing
}

func newMaker(device backend.Backend, state backend.StateSpec, kind string) (func() handler, error) {
	switch {
	case kind != kindGrowing && kind != kindSliding && kind != kindFixed:
		return nil, fmt.Errorf("unknown state kind %q: use %s, %s or %s", kind, kindGrowing, kindSliding, kindFixed)
	case state.Recurrence != nil && kind != kindFixed:
		return nil, fmt.Errorf("recurrent state cannot truncate, so it cannot be a %s: use %s", kind, kindFixed)
	case state.Recurrence != nil:
		return func() handler { return &fixed{device: device, layout: state.Recurrence} }, nil
	case kind == kindFixed:
		return func() handler { return pinned{newPaged(device, state.KV, state.Window)} }, nil
	case kind == kindGrowing:
		state.Window = 0
	case state.Window == 0:
		return nil, errors.New("its layers have no window, so it cannot slide: use " + kindGrowing)
	}
	return func() handler { return newPaged(device, state.KV, state.Window) }, nil
}

// New returns an empty cache.
func (f *Factory) New() *Cache {
	c := &Cache{policy: f.policy, factory: f}
	for _, maker := range f.makers {
		c.states = append(c.states, maker())
	}
	return c
}

// Describe fills in what a device needs to know of the step that c has begun, reusing the span's slices.
//
// Deprecated: Only this module can supply the span.
func (f *Factory) Describe(span *backend.Span, c *Cache) {
	span.Length, span.Parents, span.Certain, span.States = c.Len(), c.step.Parents, c.step.Certain, span.States[:0]
	for _, state := range c.states {
		span.States = append(span.States, state.(handler).memory())
	}
}

// SetToken corrects the record of the last token in the step that c has begun, which a device ran before the host knew it.
func (f *Factory) SetToken(c *Cache, token int32) {
	if n := len(c.step.Tokens); n > 0 {
		c.step.Tokens[n-1] = token
	}
}

// Rewinds reports whether Fork can always go back to any position.
func (f *Factory) Rewinds() bool { return !f.forgets }

// Footprints has one for each state.
func (f *Factory) Footprints() []Footprint {
	c := f.New()
	defer c.Close()
	resets := slices.ContainsFunc(c.states, c.needsReset)
	var footprints []Footprint
	for _, state := range c.states {
		footprint := state.(handler).footprint()
		if resets { // The text then runs again into pages of its own, in chunks of any size.
			footprint.Shared, footprint.Window = false, 0
		}
		footprints = append(footprints, footprint)
	}
	return footprints
}

// Owns reports whether c came from f.
func (f *Factory) Owns(c *Cache) bool { return c.factory == f }

// Bytes is the memory that one of f's caches keeps alive, shared pages included.
func (f *Factory) Bytes(c *Cache) int {
	total := 0
	for _, state := range c.states {
		for _, buffer := range state.(handler).memory() {
			if buffer != nil {
				total += buffer.Bytes()
			}
		}
	}
	return total
}

// Fork returns a cache with the first n positions of c, or nil if a state cannot go back that far.
// The two share their pages until one writes.
func (f *Factory) Fork(c *Cache, n int) (*Cache, error) {
	if n == 0 {
		return f.New(), nil
	}
	lost := func(state State) bool { return !state.(handler).reaches(n, c.Len()) }
	if n < 0 || n > c.Len() || c.closed || len(c.step.Tokens) > 0 || slices.ContainsFunc(c.states, lost) {
		return nil, nil
	}
	fork := &Cache{policy: f.policy, factory: f, tokens: slices.Clone(c.tokens[:n])}
	for _, state := range c.states {
		forked, err := state.(handler).fork(n)
		if err != nil {
			fork.Close()
			return nil, err
		}
		fork.states = append(fork.states, forked)
	}
	return fork, nil
}
