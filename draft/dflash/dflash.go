// Package dflash runs block drafters: DFlash, and its descendants DSpark, DFlash2, Domino and DSpine.
//
// A block drafter reads the target's hidden states and guesses a whole block of tokens in one pass.
// New reads the checkpoints of z-lab, SpecForge, speculators, DeepSpec and DSpine, and GGUF files.
package dflash

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/beam"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/captured"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// Options limit what a drafter sees of a long text, which helps one that was trained on short texts.
// With the zero value it sees everything.
type Options struct {
	// Window is how many recent positions it sees.
	Window int
	// Sink is how many of the first positions it sees beside the window, up to 64.
	Sink int
	// Block, if not 0, takes the place of the config's block_size.
	Block int
}

// A Drafter is a block drafter for one target. Its sessions are draft.Forkers.
type Drafter struct {
	name    string
	config  *config
	trained int // the config's own block_size
	target  target.Info
	layers  []int // the target's, each once
	options Options

	model      model
	vocabulary *vocabulary
	heads      heads
	shortlist  *shortlist
	beam       beam.Beam
	selection  selection

	loader *load.Loader
	pages  *pageStore
	copier captured.Copier
	closed bool
	pass   layers.Pass
	rows   rows
	scratch
}

// New loads a drafter for t, or says why it does not fit. The source may be closed afterwards.
//
// For a built-in model the drafter runs on that model's device and shares its embedding and head.
// For any other, and for one that you have wrapped, it runs on the source's device, and t must be a target.Head unless the drafter has its own.
func New(source *models.Source, t target.Target, options Options) (*Drafter, error) {
	if source == nil || t == nil {
		return nil, errors.New("a drafter needs a source and a target")
	}
	if err := options.check(); err != nil {
		return nil, err
	}
	s := load.SourceOf(source)
	s.Inexact = true // Rounding a drafter changes no answer.
	if parts, ok := nn.PartsOf(t); ok {
		s.Device = parts.Device
	}
	loader, c := load.NewLoader(s), &config{}
	if err := loader.ReadConfig(c); err != nil {
		return nil, err
	}
	c.gemma = loader.ReadGemmaDrafter(&c.Config)
	if hasFile(s, "mask_embedding.pt") {
		return nil, fmt.Errorf("%s: a mask with its own embedding, in mask_embedding.pt, is not supported", s.Name)
	}
	if err := c.fits(t.Info()); err != nil {
		return nil, fmt.Errorf("%s was made for another target: %w", s.Name, err)
	}

	trained := c.Block
	c.Block = cmp.Or(options.Block, trained)
	if err := c.checkBlock(); err != nil {
		return nil, fmt.Errorf("%s cannot draft a block of %d: %w", s.Name, options.Block, err)
	}

	d := &Drafter{name: s.Name, config: c, trained: trained, target: t.Info(), loader: loader, pass: layers.Pass{Backend: s.Device}}
	w := loader.Root()
	if w.Has("model.fc.weight") {
		w = w.In("model")
	}
	d.model = loadModel(w, c)
	d.vocabulary = loadVocabulary(w, c, t)
	d.heads = loadHeads(w, c, &d.model, d.vocabulary)
	d.shortlist = newShortlist(w, d.vocabulary, d.heads)
	d.beam.Confident = d.heads.confidence != nil
	loader.Ignore("rotary_emb.inv_freq")
	if err := loader.Finish(); err != nil {
		return nil, err
	}
	d.layers, d.options = check.Captured(c.Taps), options.within(d.model.reach())
	d.pages, d.rows.rope.RoPEInput = newPageStore(s.Device, d.model.layout, len(c.Taps)*c.TargetHidden), c.Rope
	if device, ok := s.Device.(backend.Static); ok {
		d.rows.buckets = device.Buckets()
	}
	return d, nil
}

func hasFile(s load.Source, name string) bool {
	c, ok := s.Tensors.(*checkpoint.Checkpoint)
	if !ok || c.Files == nil {
		return false
	}
	_, err := fs.Stat(c.Files, name)
	return err == nil
}

// within drops what a drafter whose layers all slide would not see anyway.
func (o Options) within(reach int) Options {
	switch {
	case reach > 0 && (o.Window == 0 || o.Window >= reach):
		return Options{Window: reach}
	case o.Window == 0:
		return Options{}
	}
	return o
}

func (o Options) check() error {
	switch {
	case o.Window < 0 || o.Window > 1<<30:
		return fmt.Errorf("a drafter's window of %d is senseless: give a number of positions, or 0 for all", o.Window)
	case o.Sink < 0 || o.Sink > pageSlots:
		return fmt.Errorf("a drafter's sink must be from 0 to %d positions, not %d", pageSlots, o.Sink)
	}
	return nil
}

// Info describes the drafter.
func (d *Drafter) Info() draft.Info {
	return draft.Info{
		Name: d.name, Layers: slices.Clone(d.layers), Block: 1 + d.config.guesses(), Footprints: d.footprints(),
		DraftBlock: d.config.Block, TrainedBlock: d.trained, Shortlist: d.shortlisted(),
	}
}

// UnknownKeys lists the keys of the checkpoint's dflash_config that New has ignored. If one of them shaped the
// drafter's training, fewer of its guesses are accepted.
func (d *Drafter) UnknownKeys() []string { return d.config.unknownKeys() }

// NewSession starts an empty context.
func (d *Drafter) NewSession() (draft.Session, error) {
	if d.closed {
		return nil, check.ErrClosed
	}
	return &session{drafter: d}, nil
}

// Propose drafts a block for every request in one pass, and makes chains or trees of them.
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
	d.loader.Free()
	d.pass.Free()
	d.pages.close()
	d.closed = true
	return nil
}
