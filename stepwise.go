package specdec

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/stepwise"
	"github.com/specdec/specdec/models"
)

// trialText is what an EAGLE-3 drafter is tried on if its config can be read in two ways. Any plain text would do.
const trialText = `A train leaves the station at 9 in the morning and travels at 60 miles per hour. How far has it gone by noon?

To find the distance, we need to multiply the speed by the time. From 9 in the morning to noon is 3 hours, so the distance is 60 * 3 = 180 miles.

Here is a Python function that does the same:

def distance(speed, hours):
    """Return the distance traveled at a constant speed."""
    return speed * hours

In general, the faster an object moves, the less time it takes to get from one place to another. This is one of the most important ideas in physics.`

// openMTP loads the head in the model's own checkpoint, or else the one mtp-*.gguf beside it.
func (m *Model) openMTP(ctx context.Context, options Options) (draft.Drafter, error) {
	if m.path == "" {
		return nil, fmt.Errorf("the draft %s is in the checkpoint of a model from OpenModel: for another, use stepwise.NewMTP", DraftMTP)
	}
	path := m.path
	switch beside := m.headsBeside(); {
	case m.hasMTP || len(beside) == 0:
	case len(beside) > 1:
		return nil, fmt.Errorf("%s has no MTP head, and several lie beside it: name one as the draft, such as %s", m.Name, beside[0])
	default:
		path = beside[0]
		options.Warn(fmt.Sprintf("%s has no MTP head, so the one in %s is used", m.Name, path))
	}
	return m.loadDrafter(ctx, DraftMTP, options, func(o models.Options) (*models.Source, error) { return openInterruptibly(ctx, path, o) })
}

// headsBeside lists the files that llama.cpp's converter may have split off a GGUF model.
func (m *Model) headsBeside() (paths []string) {
	if !strings.EqualFold(filepath.Ext(m.path), ".gguf") {
		return nil
	}
	entries, _ := os.ReadDir(filepath.Dir(m.path)) // A folder that cannot be listed offers none.
	for _, entry := range entries {
		if found, _ := filepath.Match("mtp-*.gguf", strings.ToLower(entry.Name())); found {
			paths = append(paths, filepath.Join(filepath.Dir(m.path), entry.Name()))
		}
	}
	return paths
}

func (m *Model) loadMTP(_ context.Context, source *models.Source, options Options) (draft.Drafter, error) {
	drafter, err := stepwise.NewMTP(source, m.Target, stepwiseOptions(options))
	if err != nil {
		return nil, err
	}
	m.owned = append(m.owned, drafter)
	return drafter, nil
}

func (m *Model) loadEagle3(ctx context.Context, source *models.Source, options Options) (draft.Drafter, error) {
	own := stepwiseOptions(options)
	if m.Tokenizer != nil {
		own.Sample, _ = m.PromptTokens(Request{Prompt: trialText, Raw: true}) // Without it there is no trial, and a note says so.
	}
	drafter, err := stepwise.NewEagle3(ctx, source, m.Target, own)
	if err != nil {
		return nil, err
	}
	m.owned = append(m.owned, drafter)
	for _, note := range drafter.Notes() {
		options.Warn(fmt.Sprintf("drafter %s: %s", options.Draft, note))
	}
	return drafter, nil
}

func stepwiseOptions(options Options) stepwise.Options {
	if options.DraftWindow > 0 || options.DraftSink > 0 {
		options.Warn(fmt.Sprintf("drafter %s sees the whole text: only block drafters take a window and a sink", options.Draft))
	}
	return stepwise.Options{Block: options.DraftBlock, Layers: options.DraftLayers}
}
