// Package checkpoint reads a model's config and tensors from a safetensors folder or a GGUF file.
// Both appear in Hugging Face's spelling, so that models know one only.
package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

// A Checkpoint is an open model. Opening reads and checks headers only; tensors are read on demand until Close.
type Checkpoint struct {
	Name      string  // for messages
	Config    []byte  // config.json, as valid JSON
	EndTokens []int32 // the tokens that end an answer
	Files     fs.FS   // the folder; nil for GGUF

	tensors  tensorSet
	stored   tensorSet // a folder's tensors before quantised ones are joined
	metadata *metadata // nil for a folder
	opened   []io.Closer
}

// Open opens a folder or a GGUF file.
func Open(path string) (*Checkpoint, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, withoutPath(err))
	}
	if info.IsDir() {
		return OpenFS(os.DirFS(path), path)
	}
	folder, name := filepath.Dir(path), filepath.Base(path)
	if extension := filepath.Ext(name); extension == ".safetensors" || extension == ".json" {
		return nil, fmt.Errorf("%s: is only part of a model; name its folder, %s", path, folder)
	}
	return OpenGGUF(os.DirFS(folder), name, path)
}

// OpenGGUF opens a GGUF file among files that implement io.ReaderAt. The name is for messages.
func OpenGGUF(files fs.FS, file, name string) (*Checkpoint, error) {
	c := &Checkpoint{Name: name, tensors: tensorSet{}}
	return c.unlessFailed(c.readGGUF(files, file))
}

// OpenFS opens a folder whose files implement io.ReaderAt, such as an embed.FS. The name is for messages.
func OpenFS(files fs.FS, name string) (*Checkpoint, error) {
	c := &Checkpoint{Name: name, Files: files, tensors: tensorSet{}}
	return c.unlessFailed(c.readFolder())
}

func (c *Checkpoint) unlessFailed(err error) (*Checkpoint, error) {
	if err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("%s: %w", c.Name, err)
	}
	return c, nil
}

// Tensor finds a tensor by its safetensors name.
func (c *Checkpoint) Tensor(name string) (weight.Tensor, bool) {
	t, ok := c.tensors[name]
	return t, ok
}

// Names lists the tensors in sorted order.
func (c *Checkpoint) Names() []string { return c.tensors.names() }

// Close releases the files. Tensors cannot be read afterwards.
func (c *Checkpoint) Close() error {
	var err error
	for _, file := range c.opened {
		err = errors.Join(err, file.Close())
	}
	c.opened = nil
	return err
}

func (c *Checkpoint) addEndToken(id int32) {
	if id >= 0 && !slices.Contains(c.EndTokens, id) {
		c.EndTokens = append(c.EndTokens, id)
	}
}
