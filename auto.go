package specdec

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/known"
)

// A candidate opens one kind of drafter for DraftAuto. It returns nil if it has none for the model.
type candidate struct {
	kind string
	open func(context.Context, Options) (draft.Drafter, error)
	// improvable is whether a block drafter would do better.
	improvable bool
}

// openAuto takes the first drafter that there is and that loads, since the caller asked for speed and not for one
// drafter. It says which in one line.
func (m *Model) openAuto(ctx context.Context, options Options) (draft.Drafter, error) {
	if m.Target == nil {
		return nil, errNoTarget
	}
	options.lookupRemembers = true
	var remarks []string
	for _, c := range []candidate{
		// Package adapt remembers no drafter for a model that has a trained one, so that one still comes first.
		{kind: "drafting with %s, which was adapted to this model", open: m.openAdapted},
		{kind: "drafting with %s", open: m.openCatalogued},
		{kind: "drafting with %s", open: m.openKnown(dflash.Published)},
		{kind: "drafting with %s", open: m.openKnown(known.Assistant)},
		{kind: "drafting with the model's own %s head", open: m.openOwnHead},
		{kind: "drafting with %s", open: m.openKnown(known.Eagle3)},
		{kind: "drafting with the small model %s", open: m.openSibling, improvable: true},
	} {
		drafter, err := c.open(ctx, options)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			remarks = append(remarks, err.Error())
		case drafter != nil:
			m.explain(options, fmt.Sprintf(c.kind, drafter.Info().Name), remarks, c.improvable)
			return drafter, nil
		}
	}
	if len(remarks) == 0 {
		remarks = []string{"no block drafter is known for " + m.Name}
	}
	m.explain(options, "drafting by n-gram lookup and recycled logits", remarks, true)
	options.Draft = DraftRecycle
	return m.OpenDrafter(ctx, options)
}

func (m *Model) explain(options Options, choice string, remarks []string, improvable bool) {
	if advice := m.advice(options); improvable && advice != "" {
		remarks = append(remarks, "for a better drafter, "+advice)
	}
	options.Warn(strings.ReplaceAll(strings.Join(append([]string{choice}, remarks...), "; "), "\n", " "))
}

// advice says how the model could get a block drafter, if there is a way that has not just failed.
func (m *Model) advice(options Options) string {
	info := m.Target.Info()
	_, published := dflash.Published(m.Name)
	donor, found := known.Donor(info)
	switch isBundled := known.IsBundled(m.Name, m.Digest); {
	case isBundled && options.Catalog == nil:
		return "set Options.Catalog to bundled.Find"
	case isBundled || published || info.Layers == 0:
		return ""
	// A drafter that is wider than its new target would cost too much beside it.
	case found && donor.Hidden <= info.Hidden, known.SameVocabularySize(info.Vocabulary, known.SmolLM2Tokens):
		return fmt.Sprintf("run: specdec adapt %s --out DIR", cmp.Or(m.flags, fmt.Sprintf("--model %q", m.Name)))
	}
	return ""
}

func (m *Model) openAdapted(ctx context.Context, options Options) (draft.Drafter, error) {
	folder, err := adapted.Find(m.Digest)
	if folder == "" {
		return nil, err
	}
	options.Draft = folder
	return m.OpenDrafter(ctx, options)
}

func (m *Model) openCatalogued(ctx context.Context, options Options) (draft.Drafter, error) {
	if options.Catalog == nil {
		return nil, nil
	}
	name, files, err := options.Catalog(ctx, m, options.Progress)
	if files == nil || err != nil {
		return nil, err
	}
	options.Draft = name
	return m.OpenDrafterFS(files, options)
}

// openKnown opens the drafter that a table lists for the model.
func (m *Model) openKnown(find func(model string) (string, bool)) func(context.Context, Options) (draft.Drafter, error) {
	return func(ctx context.Context, options Options) (draft.Drafter, error) {
		name, found := find(cmp.Or(m.Base, m.Name))
		if !found {
			return nil, nil
		}
		options.Draft = name
		return m.OpenDrafter(ctx, options)
	}
}

func (m *Model) openOwnHead(ctx context.Context, options Options) (draft.Drafter, error) {
	if !m.hasMTP && len(m.headsBeside()) == 0 {
		return nil, nil
	}
	options.Draft = DraftMTP
	return m.OpenDrafter(ctx, options)
}

func (m *Model) openSibling(ctx context.Context, options Options) (draft.Drafter, error) {
	name, found := known.Sibling(m.Target.Info())
	if !found || m.Tokenizer == nil {
		return nil, nil
	}
	options.Draft = name
	return m.OpenDrafter(ctx, options)
}
