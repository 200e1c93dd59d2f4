// Package models opens checkpoints for the model families in its subpackages and for drafters.
//
// Most programs call specdec.Open instead, which also downloads a model and picks its family.
package models

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/target"
)

// A Quant is the format in which weights are kept and multiplied.
type Quant string

// The formats.
const (
	Stored Quant = ""     // as the checkpoint has them
	F32    Quant = "f32"  // also computes and caches in float32; references are compared with this
	BF16   Quant = "bf16" // bfloat16
	Q8     Quant = "q8"   // 8 bits in blocks of 32
	Q4     Quant = "q4"   // 4 bits in blocks of 32
	FP8    Quant = "fp8"  // 8-bit floats with a scale for each row; a CPU takes Q8, which is finer and faster there
)

// Options say how to load a checkpoint.
type Options struct {
	// Device is required; see cpu.New.
	Device *target.Device
	Quant  Quant
	// Rollback matters only to models with fixed states. The default is cache.Replay.
	Rollback cache.Policy
	// Buckets, if any, make shapes static: each pass is padded to the smallest of these row counts that holds it.
	Buckets []int
}

const maxBucket = 1 << 16

func (o Options) check() error {
	switch {
	case o.Device == nil:
		return errors.New("no device is given: pass one from cpu.New")
	case o.Rollback != "" && o.Rollback != cache.Replay && o.Rollback != cache.Reset:
		return fmt.Errorf("unknown rollback policy %q: use replay or reset", o.Rollback)
	case slices.ContainsFunc(o.Buckets, func(rows int) bool { return rows < 1 || rows > maxBucket }):
		return fmt.Errorf("the buckets are %v, but each must have from 1 to %d rows", o.Buckets, maxBucket)
	}
	return nil
}

// A Source is an open checkpoint. Close it once a model or drafter has been made from it.
type Source struct{ source }

type source = opaque.Box[load.Source]

// Open opens a folder of safetensors with their config.json, or a GGUF file.
func Open(path string, options Options) (*Source, error) {
	return open(options, func() (*checkpoint.Checkpoint, error) { return checkpoint.Open(path) })
}

// OpenFS opens a folder of safetensors that is not on disk, such as an embedded one. The name is for messages.
func OpenFS(files fs.FS, name string, options Options) (*Source, error) {
	return open(options, func() (*checkpoint.Checkpoint, error) { return checkpoint.OpenFS(files, name) })
}

func open(options Options, read func() (*checkpoint.Checkpoint, error)) (*Source, error) {
	formats := map[Quant]backend.Format{Stored: backend.Stored, F32: backend.F32, BF16: backend.BF16, Q8: backend.Q8, Q4: backend.Q4, FP8: backend.FP8}
	format, ok := formats[options.Quant]
	if !ok {
		return nil, fmt.Errorf("unknown weight format %q: use f32, bf16, fp8, q8 or q4", options.Quant)
	}
	if err := options.check(); err != nil {
		return nil, err
	}
	c, err := read()
	if err != nil {
		return nil, err
	}
	return opaque.New[Source](load.Source{
		Name: c.Name, Config: c.Config, EndTokens: c.EndTokens, Tensors: c,
		Device: backend.Of(options.Device), Format: format,
		Rollback: options.Rollback, Buckets: options.Buckets,
	}), nil
}

// Close closes the checkpoint's files.
func (s *Source) Close() error { return load.SourceOf(s).Tensors.Close() }
