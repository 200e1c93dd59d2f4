// Package hub finds a model on disk, or fetches it from the Hugging Face Hub into the cache
// that it shares with Python's huggingface_hub.
package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// Progress is told how many bytes of a file have arrived. total is 0 if the hub does not say.
type Progress func(file string, done, total int64)

// A Snapshot is a model on disk.
type Snapshot struct {
	Path     string // a folder, or a .gguf file
	Name     string // org/name for a model of the hub, else the path as given
	Revision string // the commit; "" for a local path
}

// Resolve returns the files of a model: an existing folder or file, org/name[@revision], or
// org/name/file.gguf[@revision]. A cached model is used as it is, without asking the hub whether
// its branch has moved. progress may be nil.
func Resolve(ctx context.Context, model string, progress Progress) (Snapshot, error) {
	return ResolveWith(ctx, model, Options{Progress: progress})
}

// Options may all be left out.
type Options struct {
	Progress Progress
	// Warn is told why a download waits, or why the cache serves in its place.
	Warn func(message string)
	// Accept is shown config.json before the weights are downloaded, and its error stops that.
	Accept func(config []byte) error
	// Adapter asks for a repository's LoRA adapter, even if it has a whole model too.
	Adapter bool
}

// ResolveWith is Resolve with options.
func ResolveWith(ctx context.Context, model string, options Options) (Snapshot, error) {
	progress, accept := options.Progress, options.Accept
	_, statErr := os.Stat(model)
	if statErr == nil {
		return Snapshot{Path: model, Name: model}, nil
	}
	name, err := parseName(model)
	if err != nil {
		if errors.Is(statErr, fs.ErrPermission) {
			err = statErr
		}
		return Snapshot{}, fmt.Errorf("model %q: %w", model, err)
	}
	settings, err := readSettings()
	if err != nil {
		return Snapshot{}, err
	}
	if progress == nil {
		progress = func(string, int64, int64) {}
	}
	f := fetcher{name: name, settings: settings, cache: newCache(settings.cacheDir, name.repo), progress: progress}
	if err := f.resolve(ctx, accept); err != nil {
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		return Snapshot{}, fmt.Errorf("model %s: %w", model, err)
	}

	return Snapshot{Path: f.cache.path(name.file), Name: name.repo, Revision: f.cache.commit}, nil
}
