package checkpoint

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/specdec/specdec/internal/lora"
)

const (
	adapterConfigFile  = "adapter_config.json"
	adapterWeightsFile = "adapter_model.safetensors"
)

// An Adapter is an open LoRA adapter, as peft saves one.
type Adapter struct {
	*lora.Config
	folder *Checkpoint
}

// Contents says whether a path is a folder with an adapter, and whether it has a whole model's weights.
func Contents(path string) (adapter, weights bool) {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(path, name))
		return err == nil
	}
	return has(adapterConfigFile), has(weightsFile) || has(indexFile)
}

// OpenAdapter opens an adapter's folder.
func OpenAdapter(path string) (*Adapter, error) {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s: is a file; name the folder that has peft's %s", path, adapterConfigFile)
	}
	a := &Adapter{folder: &Checkpoint{Name: path, Files: os.DirFS(path), tensors: tensorSet{}}}
	if _, err := a.folder.unlessFailed(a.read()); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *Adapter) read() (err error) {
	c := a.folder
	if !c.has(adapterConfigFile) {
		if name := c.find("*/" + adapterConfigFile); name != "" {
			return fmt.Errorf("has no %s; name its subfolder %q", adapterConfigFile, filepath.Dir(name))
		}
		return fmt.Errorf("has no %s, so it is not an adapter that peft saved", adapterConfigFile)
	}
	if c.Config, err = readJSON(c.Files, adapterConfigFile, new(struct{})); err != nil {
		return err
	}
	if a.Config, err = lora.ParseConfig(c.Config); err != nil {
		return fmt.Errorf("%s: %w", adapterConfigFile, describeJSON(err, c.Config))
	}
	if !c.has(adapterWeightsFile) && c.has("adapter_model.bin") {
		return fmt.Errorf("has only adapter_model.bin, a pickle, which is never loaded; convert it to %s", adapterWeightsFile)
	}
	if c.has(generationFile) {
		var generation settings
		if _, err := readJSON(c.Files, generationFile, &generation); err != nil {
			return err
		}
		if err := c.apply(generationFile, &generation); err != nil {
			return err
		}
	}
	return c.readShard(adapterWeightsFile)
}

// Close releases the adapter's file, after which what it was merged into cannot be read.
func (a *Adapter) Close() error { return a.folder.Close() }

// Digest identifies the model that the adapter makes of a base. It covers all of the adapter's bytes.
func (a *Adapter) Digest(base string) (string, error) {
	hash := sha256.New()
	fmt.Fprintf(hash, "%s %q %v\n", base, a.folder.Config, a.folder.EndTokens)
	file, err := a.folder.Files.Open(adapterWeightsFile)
	if err != nil {
		return "", err
	}
	defer file.Close()
	_, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Merge changes the checkpoint's tensors as an adapter says, and takes over the tokenizer, template and generation
// settings that were saved with it. With exact, the changed tensors are F32.
func (c *Checkpoint) Merge(a *Adapter, exact bool) error {
	var config struct {
		Tied bool `json:"tie_word_embeddings"`
		Text struct {
			Tied bool `json:"tie_word_embeddings"`
		} `json:"text_config"`
	}
	_ = json.Unmarshal(c.Config, &config) // A broken config is reported when it is loaded.
	model := lora.Model{Tensors: c.tensors, Tied: config.Tied || config.Text.Tied, Exact: exact}
	merged, vocabulary, err := a.Merge(model, a.folder.tensors)
	if err == nil && vocabulary != 0 {
		c.Config, err = withVocabulary(c.Config, vocabulary)
	}
	if err != nil {
		return fmt.Errorf("adapter %s does not fit %s: %w", a.folder.Name, c.Name, err)
	}
	c.tensors = merged
	for _, id := range a.folder.EndTokens {
		c.addEndToken(id)
	}
	c.Files = adapterFiles{a.folder.Files, c.Files}
	return nil
}

func withVocabulary(config []byte, size int) (_ []byte, err error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(config, &fields); err != nil || fields == nil {
		return config, err
	}
	fields["vocab_size"] = fmt.Append(nil, size)
	if text, ok := fields["text_config"]; ok {
		if fields["text_config"], err = withVocabulary(text, size); err != nil {
			return nil, err
		}
	}
	return json.Marshal(fields)
}

// adapterFiles is the folder of a merged checkpoint: the adapter's files, and then those of the base, if it has a folder.
type adapterFiles struct{ adapter, base fs.FS }

func (f adapterFiles) Open(name string) (fs.File, error) {
	file, err := f.adapter.Open(name)
	if os.IsNotExist(err) && f.base != nil {
		return f.base.Open(name)
	}
	return file, err
}
