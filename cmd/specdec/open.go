package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/cmd/specdec/bundled"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/chat"
	"github.com/specdec/specdec/models"
)

// A loaded is a model on its device, and the options that it was opened with.
type loaded struct {
	*specdec.Model
	options specdec.Options
}

func (f *modelFlags) open(ctx context.Context, c *console) (*loaded, error) {
	options := specdec.Options{
		LoRA: f.LoRA, Quant: models.Quant(f.Quant), Rollback: cache.Policy(f.Rollback), Catalog: bundled.Find,
		Progress: c.downloads(), Warn: c.note,
	}
	if f.ChatTemplate != "" {
		var err error
		if options.ChatTemplate, err = readText(f.ChatTemplate, chat.MaxTemplateBytes); err != nil {
			return nil, fmt.Errorf("--chat-template: %w", err)
		}
	}
	defer debug.FreeOSMemory() // what parsing the tokenizer left, before the caches grow
	return systemDevices(*f).openModel(ctx, c, f.Device, f.Model, options)
}

// readText reads a file that is not empty, and has at most limit bytes.
func readText(path string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	switch source := byOrderMark(string(text)); {
	case err != nil:
		return "", err
	case len(text) > limit:
		return "", fmt.Errorf("%s is over the limit of %d KiB", path, limit>>10)
	case source == "":
		return "", fmt.Errorf("%s is empty", path)
	default:
		return source, nil
	}
}

func (l *loaded) Close() error { return errors.Join(l.Model.Close(), l.Device.Close()) }

// openDrafter loads a value of --draft. It returns nil for none.
func (l *loaded) openDrafter(ctx context.Context, name string, window windowFlags, lookup bool) (draft.Drafter, error) {
	options := l.options
	options.Draft, options.Lookup, options.DraftQuant = name, lookup, models.Quant(window.DraftQuant)
	options.DraftWindow, options.DraftSink, options.DraftLayers = window.DraftWindow, window.DraftSink, window.DraftLayers
	return l.OpenDrafter(ctx, options)
}

// openEngine starts an Engine with the flags' drafter. Lookup joins it only under the controller, so that a
// fixed --block or --tree measures the drafter alone.
func (l *loaded) openEngine(ctx context.Context, f draftFlags) (*specdec.Engine, error) {
	drafter, err := l.openDrafter(ctx, f.Draft, f.Window, f.controlled())
	if err != nil {
		return nil, err
	}
	return specdec.NewEngine(l.Model, drafter, l.options)
}
