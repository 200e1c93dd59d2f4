// Package stepwise runs drafters that guess step by step: EAGLE-3, and the multi-token prediction (MTP) head that
// some models bring with them.
//
// Such a drafter is a layer or two with keys and values of its own. It reads the target's hidden state at a position
// with the token after it, and gives a state of its own and a guess at the token after that. Each deeper guess feeds
// both back in. A tree grows by one level in each pass, which all requests share.
package stepwise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/beam"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/captured"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

const (
	usualBlock = 9 // as deep as EAGLE's own trees
	maxBlock   = 32
)

// Options may all be left out.
type Options struct {
	// Block is the length of the longest chain, anchor included, from 2 to 32. The default is 9.
	Block int
	// Layers replaces the target's layers that an EAGLE-3 drafter's config names. They count from 0, and each stands
	// for that layer's output. -1 is the embedding.
	Layers []int
	// Sample is a few sentences of ordinary text. Where a config can be read in two ways, NewEagle3 tries both on it.
	Sample []int32
}

// A Drafter is an EAGLE-3 drafter or an MTP head for one target. Its sessions are draft.Forkers and draft.Scorers.
type Drafter struct {
	name   string
	target target.Info
	block  int
	notes  []string

	network
	tables *vocab.Tables
	beam   beam.Beam

	loader *load.Loader
	pages  *pageStore
	copier captured.Copier
	closed bool
	pass   layers.Pass
	level  level
	scratch
}

// newDrafter starts loading on the target's device if it is a built-in model, and otherwise on the source's.
func newDrafter(source *models.Source, t target.Target, options Options) (*Drafter, error) {
	switch {
	case source == nil || t == nil:
		return nil, errors.New("a drafter needs a source and a target")
	case options.Block != 0 && (options.Block < 2 || options.Block > maxBlock):
		return nil, fmt.Errorf("a stepwise drafter's block must be from 2 to %d, not %d", maxBlock, options.Block)
	}
	s := load.SourceOf(source)
	if parts, ok := nn.PartsOf(t); ok {
		s.Device = parts.Device
	}
	return &Drafter{
		name: s.Name, target: t.Info(), block: cmp.Or(options.Block, usualBlock),
		loader: load.NewLoader(s), pass: layers.Pass{Backend: s.Device},
	}, nil
}

// finishLoading follows the loading of the network and the tables.
func (d *Drafter) finishLoading(c *load.Config) error {
	d.loader.Ignore("rotary_emb.inv_freq")
	if err := d.loader.Finish(); err != nil {
		return err
	}
	layout := d.blocks[0].attention.Layout
	layout.Exact = d.loader.Exact()
	d.pages = newPageStore(d.pass.Backend, *layout, len(d.taps)*d.target.Hidden, c.Hidden)
	d.beam.Tables, d.level.blocks, d.level.rope.RoPEInput = d.tables, d.blocks, c.Rope
	d.setTaps(d.taps)
	return nil
}

// Info describes the drafter.
func (d *Drafter) Info() draft.Info {
	info := draft.Info{Name: d.name, Layers: slices.Clone(d.captured), Footprints: d.footprints()}
	info.Block, info.DraftBlock, info.TrainedBlock, info.Stepwise = d.block, d.block, usualBlock, true
	if d.tables.Size < d.tables.Known {
		info.Shortlist = d.tables.Size
	}
	return info
}

// Notes says how the drafter's config was read wherever it could be read in two ways, and why.
func (d *Drafter) Notes() []string { return slices.Clone(d.notes) }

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
	d.pages.close()
	d.pass.Free()
	d.loader.Free()
	return nil
}
