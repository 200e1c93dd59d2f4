package specdec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/assistant"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/draft/ngram"
	"github.com/specdec/specdec/draft/recycle"
	"github.com/specdec/specdec/draft/standalone"
	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/decode"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/hub"
	"github.com/specdec/specdec/models"
)

// OpenDrafter loads the drafter that Options.Draft names: a block drafter, an EAGLE-3 drafter, an MTP head, Gemma's
// assistant, or a small model with the same tokenizer. It returns nil for DraftNone. A drafter that does not fit the
// model is refused with the reason. The Model closes it.
func (m *Model) OpenDrafter(ctx context.Context, options Options) (draft.Drafter, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	switch options.Draft {
	case DraftNone:
		return nil, nil
	case DraftLookup:
		return ngram.New(ngram.Options{}), nil
	case DraftRecycle:
		return recycle.New(recycle.Options{}), nil
	case DraftMTP:
		return m.openMTP(ctx, options)
	case DraftAuto:
		return m.openAuto(ctx, options)
	}
	snapshot, err := hub.ResolveWith(ctx, options.Draft, hub.Options{Progress: options.Progress, Warn: options.Warn, Accept: checkDrafter})
	if err != nil {
		return nil, err
	}
	return m.loadDrafter(ctx, snapshot.Name, options, func(o models.Options) (*models.Source, error) {
		return openInterruptibly(ctx, snapshot.Path, o)
	})
}

func checkDrafter(config []byte) error {
	if family.IsDrafter(config) {
		return nil
	}
	return family.Check(config)
}

// OpenDrafterFS is OpenDrafter for a folder that is not on disk, such as an embedded one. Options.Draft is its name.
func (m *Model) OpenDrafterFS(files fs.FS, options Options) (draft.Drafter, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	return m.loadDrafter(context.Background(), options.Draft, options, func(o models.Options) (*models.Source, error) {
		return models.OpenFS(files, options.Draft, o)
	})
}

func (m *Model) loadDrafter(ctx context.Context, name string, options Options, open func(models.Options) (*models.Source, error)) (draft.Drafter, error) {
	if m.Target == nil {
		return nil, errNoTarget
	}
	m.lock()
	defer m.unlock()
	if m.closed {
		return nil, errors.New("the model is closed")
	}
	if err := m.ensureDevice(options); err != nil {
		return nil, err
	}
	source, err := open(models.Options{Device: m.Device, Quant: cmp.Or(options.DraftQuant, m.Quant), Rollback: options.Rollback})
	if err != nil {
		return nil, err
	}
	defer source.Close()
	files := checkpointOf(source)
	if err := m.checkTokenizer(files); err != nil {
		return nil, fmt.Errorf("drafter %s does not fit %s: %w", name, m.Name, err)
	}

	if record := adapted.RecordOf(files.Config); record.TargetDigest != "" && m.Digest != "" && record.TargetDigest != m.Digest {
		options.Warn(fmt.Sprintf("drafter %s was adapted to %s, whose weights or their format differ from this model's", name, record.Target))
	}

	load := m.loadSmallModel
	switch {
	case family.IsEagle3(files.Config):
		load = m.loadEagle3
	case options.DraftLayers != nil:
		return nil, fmt.Errorf("drafter %s is no EAGLE-3 drafter, so the layers that it reads cannot be set", name)
	case family.IsBlockDrafter(files.Config):
		load = m.loadBlockDrafter
	case family.IsAssistant(files.Config):
		load = m.loadAssistant
	case name == DraftMTP || family.IsMTPAlone(files):
		load = m.loadMTP
	}
	drafter, err := load(ctx, source, options)
	if err != nil {
		return nil, err
	}
	if options.Lookup {
		drafter = ngram.BesideWith(drafter, ngram.Options{Remember: options.lookupRemembers})
	}
	info := drafter.Info()
	info.Name, info.Files = name, files.Paths()
	if info.Digest, err = files.Digest(); err != nil {
		return nil, err
	}
	if standIn, ok := drafter.(decode.StandIn); ok {
		return identifiedStandIn{identified{drafter, info}, standIn}, nil
	}
	return identified{drafter, info}, nil
}

// checkTokenizer passes a drafter without one: block drafters use their target's.
func (m *Model) checkTokenizer(files *checkpoint.Checkpoint) error {
	if m.Tokenizer == nil {
		return nil
	}
	theirs, _, err := files.Tokenizer()
	switch {
	case errors.Is(err, checkpoint.ErrNoTokenizer):
		return nil
	case err != nil:
		return err
	}
	return m.Tokenizer.vocabulary.Agrees(theirs)
}

func (m *Model) loadBlockDrafter(_ context.Context, source *models.Source, options Options) (draft.Drafter, error) {
	drafter, err := dflash.New(source, m.Target, dflash.Options{Window: options.DraftWindow, Sink: options.DraftSink, Block: options.DraftBlock})
	if err != nil {
		return nil, err
	}
	m.owned = append(m.owned, drafter)
	if unknown := drafter.UnknownKeys(); len(unknown) > 0 {
		options.Warn(fmt.Sprintf("drafter %s has unknown keys in dflash_config, and may guess badly without them: %.200q",
			options.Draft, strings.Join(unknown, ", ")))
	}
	return drafter, nil
}

func (m *Model) loadAssistant(_ context.Context, source *models.Source, options Options) (draft.Drafter, error) {
	drafter, err := assistant.New(source, m.Target, assistant.Options{Block: options.DraftBlock})
	if err != nil {
		return nil, err
	}
	m.owned = append(m.owned, drafter)
	return drafter, nil
}

func (m *Model) loadSmallModel(_ context.Context, source *models.Source, _ Options) (draft.Drafter, error) {
	small, err := family.Load(source)
	if err != nil {
		return nil, err
	}
	drafter, err := standalone.New(small, m.Target)
	if err != nil {
		return nil, errors.Join(err, small.Close())
	}
	m.owned = append(m.owned, small, drafter)
	return drafter, nil
}

// identified is a drafter under the name by which it was opened.
type identified struct {
	draft.Drafter
	info draft.Info
}

func (d identified) Info() draft.Info { return d.info }

// identifiedStandIn keeps the lookup beside a drafter in view of the loop.
type identifiedStandIn struct {
	identified
	decode.StandIn
}
