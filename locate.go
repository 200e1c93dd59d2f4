package specdec

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/hub"
)

// A location is where a model's files are on disk.
type location struct {
	named hub.Snapshot // what the caller's name stands for: the base or the adapter
	base  hub.Snapshot
	// adapter is nil if there is none.
	adapter     *checkpoint.Adapter
	adapterName string
}

// locate finds or downloads a model and its adapter. accept, if not nil, may refuse a config before its weights are downloaded.
func locate(ctx context.Context, name string, options Options, accept func(config []byte) error) (_ *location, err error) {
	download := hub.Options{Progress: options.Progress, Warn: options.Warn, Accept: accept}
	l := &location{}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	if options.LoRA != "" { // It comes first because a fault in it should not cost the base's download.
		snapshot, err := hub.ResolveWith(ctx, options.LoRA, hub.Options{Progress: options.Progress, Warn: options.Warn, Adapter: true})
		if err != nil {
			return nil, fmt.Errorf("the adapter: %w", err)
		}
		if err := l.openAdapter(snapshot, options); err != nil {
			return nil, err
		}
	}
	if l.named, err = hub.ResolveWith(ctx, name, download); err != nil {
		return nil, err
	}
	l.base = l.named
	switch hasAdapter, hasWeights := checkpoint.Contents(l.named.Path); {
	case !hasAdapter:
	case hasWeights && l.adapter == nil:
		options.Warn(fmt.Sprintf("%s has a LoRA adapter beside its full weights, and only the weights are used; "+
			"if they do not include it, name it as the LoRA adapter too (--lora)", name))
	case hasWeights:
	case l.adapter != nil:
		return nil, fmt.Errorf("%s is an adapter, and so is %s; only one can be merged", name, options.LoRA)
	default:
		if err := l.openAdapter(l.named, options); err != nil {
			return nil, err
		}
		if l.base, err = l.findBase(ctx, download); err != nil {
			return nil, fmt.Errorf("adapter %s: %w; or give the base as the model, and this as its LoRA adapter (--lora)", name, err)
		}
	}
	return l, nil
}

func (l *location) openAdapter(snapshot hub.Snapshot, options Options) (err error) {
	if l.adapter, err = checkpoint.OpenAdapter(snapshot.Path); err != nil {
		return err
	}
	l.adapterName = snapshot.Name
	if unknown := l.adapter.Unknown; len(unknown) > 0 {
		options.Warn(fmt.Sprintf("adapter %s has settings that are not known, and are ignored: %.200q", snapshot.Name, strings.Join(unknown, ", ")))
	}
	return nil
}

func (l *location) findBase(ctx context.Context, download hub.Options) (hub.Snapshot, error) {
	name := l.adapter.Base
	if name == "" {
		return hub.Snapshot{}, errors.New("it does not name its base; set base_model_name_or_path")
	}
	if _, err := os.Stat(name); err != nil && l.adapter.Revision != "" {
		name += "@" + l.adapter.Revision
	}
	base, err := hub.ResolveWith(ctx, name, download)
	if err != nil {
		return base, fmt.Errorf("its base: %w", err)
	}
	if hasAdapter, hasWeights := checkpoint.Contents(base.Path); hasAdapter && !hasWeights {
		return base, fmt.Errorf("its base %s is an adapter too; merge that one with peft", name)
	}
	return base, nil
}

// merge applies the adapter, if there is one, to the base's open files.
func (l *location) merge(files *checkpoint.Checkpoint, exact bool) error {
	if l.adapter == nil {
		return nil
	}
	return files.Merge(l.adapter, exact)
}

// digest identifies the model. It takes the base's files before the merge, whose rounding differs between machines.
func (l *location) digest(files *checkpoint.Checkpoint) (string, error) {
	digest, err := files.Digest()
	if err != nil || l.adapter == nil {
		return digest, err
	}
	return l.adapter.Digest(digest)
}

func (l *location) close() {
	if l.adapter != nil {
		_ = l.adapter.Close() // It was only read.
	}
}
