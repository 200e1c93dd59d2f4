// Package bundled embeds the drafter that comes with specdec, for [Model]. It adds 25 MB to the programs that
// import it, and nothing to others.
//
//	engine, err := specdec.Open(ctx, bundled.Model, specdec.Options{Catalog: bundled.Find})
//
// The package's folder is the drafter's, so its path also serves as Options.Draft.
package bundled

import (
	"embed"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/specdec/specdec"
)

// Model is the target that the drafter was trained for.
const Model = "HuggingFaceTB/SmolLM2-135M-Instruct"

const (
	modelDigest = "12c2d64ab24d2c1917bf7a707f7e138a2683c50de807554219b6999179725226"
	drafterName = "SmolLM2-135M-Instruct-DFlash"
)

//go:embed config.json model.safetensors
var drafter embed.FS

// Find is a specdec.Options.Catalog. It knows the target by its weights, and a converted copy by its name and size.
func Find(model *specdec.Model) (name string, files fs.FS, found bool) {
	const layers, hidden = 30, 576
	info := model.Target.Info()
	named := strings.Contains(strings.ToLower(filepath.Base(model.Name)), "smollm2-135m-instruct")
	if model.Digest == modelDigest || named && info.Layers == layers && info.Hidden == hidden {
		return drafterName, drafter, true
	}
	return "", nil, false
}
