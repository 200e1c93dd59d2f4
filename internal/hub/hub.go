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

// Resolve returns the files of a model: an existing folder or file, org/name, org/name:Q4_K_M or org/name/file.gguf,
// the last three with an optional @revision. A cached model follows its branch if the hub answers soon, and is used
// as it is if not. progress may be nil.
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

	// leave, if set, is shown the files of weights that the cache lacks, in place of their download.
	leave func(*fetcher, remoteFile)
}

// ResolveWith is Resolve with options.
func ResolveWith(ctx context.Context, model string, options Options) (Snapshot, error) {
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
	snapshot, err := newFetcher(name, settings, options).resolve(ctx)
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		return Snapshot{}, fmt.Errorf("model %s: %w", model, err)
	}
	return snapshot, nil
}
