// Package assistant runs the drafter that Google publishes for each Gemma 4 model.
//
// It is a few of Gemma's layers without keys or values of their own: they attend to the target's. So it has no
// prefill, and a request costs it only one hidden state.
package assistant

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/beam"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/captured"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/paging"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

const (
	usualBlock = 7
	maxBlock   = 32
)

// Options may all be left out.
type Options struct {
	// Block is the length of the longest chain, anchor included, from 2 to 32. The default is 7.
	Block int
}

// A Drafter is an assistant for one target. Its sessions are draft.Forkers, and its requests need their Sequence.
type Drafter struct {
	name   string
	target target.Info
	parts  nn.Parts
	block  int

	model
	beam beam.Beam

	loader *load.Loader
	states paging.Pool // of one hidden state each
	copier captured.Copier
	closed bool
	pass   layers.Pass
	scratch
}

// New loads an assistant for t, or says why it does not fit. The source may be closed afterwards.
// t must be a built-in model that you have not wrapped, and the drafter runs on its device.
func New(source *models.Source, t target.Target, options Options) (*Drafter, error) {
	switch {
	case source == nil || t == nil:
		return nil, errors.New("a drafter needs a source and a target")
	case options.Block != 0 && (options.Block < 2 || options.Block > maxBlock):
		return nil, fmt.Errorf("an assistant's block must be from 2 to %d, not %d", maxBlock, options.Block)
	}
	s := load.SourceOf(source)
	parts, builtIn := nn.PartsOf(t)
	if !builtIn {
		return nil, fmt.Errorf("%s attends to its target's own keys and values, so that must be a built-in model that is not wrapped", s.Name)
	}
	s.Device = parts.Device
	d := &Drafter{
		name: s.Name, target: t.Info(), parts: parts, block: cmp.Or(options.Block, usualBlock),
		loader: load.NewLoader(s), pass: layers.Pass{Backend: s.Device},
	}
	c := config{GemmaConfig: load.GemmaDefaults()}
	if err := d.loader.ReadConfig(&c, "gemma4_assistant", "gemma4_unified_assistant"); err != nil {
		return nil, err
	}
	if err := c.fits(d.target); err != nil {
		return nil, fmt.Errorf("%s was made for another target: %w", s.Name, err)
	}
	d.loader.Borrow(parts.States())
	d.model = loadModel(d.loader.Root(), &c)
	if err := d.loader.Finish(); err != nil {
		return nil, err
	}
	size, ropes := min(c.Vocabulary, d.target.Vocabulary), c.RotaryTables()
	d.beam.Tables = &vocab.Tables{Head: []backend.Matrix{d.head}, Size: size, Known: d.target.Vocabulary}
	d.states = paging.Pool{Device: s.Device, Bytes: d.target.Hidden * backend.ElementBytes, Spares: 16}
	d.rope.RoPEInput, d.rope.Others = ropes[0], ropes[1:]
	return d, nil
}

// Info describes the drafter.
func (d *Drafter) Info() draft.Info {
	return draft.Info{Name: d.name, Layers: []int{d.target.Layers - 1}, Block: d.block, Stepwise: true, ReadsTarget: true}
}

// NewSession starts an empty history.
func (d *Drafter) NewSession() (draft.Session, error) {
	if d.closed {
		return nil, check.ErrClosed
	}
	return &session{drafter: d}, nil
}

// Propose grows a chain or a tree for every request, with one pass for each level.
func (d *Drafter) Propose(ctx context.Context, requests []draft.Request) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := d.propose(requests); err != nil {
		return fmt.Errorf("%s: %w", d.name, err)
	}
	return nil
}

// Close frees the drafter's weights. Close its sessions first, and its target afterwards.
func (d *Drafter) Close() error {
	d.closed = true
	d.states.Close()
	d.pass.Free()
	d.loader.Free()
	return nil
}
