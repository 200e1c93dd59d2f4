// Package bundled embeds the drafters that come with specdec: one that was trained for [Model], and maps that adapt
// it to SmolLM2-360M-Instruct and SmolLM2-1.7B-Instruct. It adds 32 MB to the programs that import it, and nothing to others.
//
//	engine, err := specdec.Open(ctx, bundled.Model, specdec.Options{Catalog: bundled.Find})
//
// The package's folder is the trained drafter's, so its path also serves as Options.Draft.
package bundled

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"testing/fstest"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/hub"
	"github.com/specdec/specdec/internal/known"
)

// Model is the target that the drafter was trained for.
const Model = known.BundledTarget

//go:embed config.json model.safetensors maps
var files embed.FS

// Files is the folder of the trained drafter.
func Files() fs.FS { return files }

// Find is a specdec.Options.Catalog. It knows a target by its weights, and a converted copy or a LoRA
// adapter's base by its name and size.
// An adapted drafter uses the embedding of [Model], which Find downloads.
func Find(ctx context.Context, model *specdec.Model, progress func(file string, done, total int64)) (name string, folder fs.FS, err error) {
	for _, t := range known.BundledTargets() {
		info, base := model.Target.Info(), path.Base(t.Name)
		named := strings.Contains(strings.ToLower(filepath.Base(cmp.Or(model.Base, model.Name))), strings.ToLower(base))
		if model.Digest != t.Digest && (!named || info.Layers != t.Layers || info.Hidden != t.Hidden) {
			continue
		}
		if t.Name == Model {
			return known.BundledDrafter, files, nil
		}
		folder, err := assemble(ctx, "maps/"+base+".map", progress)
		if err != nil {
			return "", nil, fmt.Errorf("the bundled drafter for %s: %w", base, err)
		}
		return base + "-DSpark-adapted", folder, nil
	}
	return "", nil, nil
}

// assemble makes in memory the folder that adapting would write.
func assemble(ctx context.Context, mapFile string, progress hub.Progress) (fs.FS, error) {
	packed, err := files.ReadFile(mapFile)
	if err != nil {
		return nil, err
	}
	m, err := adapted.Unpack(packed)
	if err != nil {
		return nil, err
	}
	snapshot, err := hub.Resolve(ctx, Model, progress)
	if err != nil {
		return nil, err
	}
	donor, err := checkpoint.Open(snapshot.Path)
	if err != nil {
		return nil, err
	}
	defer donor.Close()
	drafter, err := checkpoint.OpenFS(files, m.Drafter)
	if err != nil {
		return nil, err
	}
	defer drafter.Close()

	var weights bytes.Buffer
	config, err := m.Config(drafter)
	if err == nil {
		err = m.WriteWeights(&weights, drafter, donor)
	}
	return fstest.MapFS{"config.json": {Data: config}, "model.safetensors": {Data: weights.Bytes()}}, err
}
