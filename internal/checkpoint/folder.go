package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/pickled"
	"github.com/specdec/specdec/internal/quantised"
)

const (
	configFile     = "config.json"
	generationFile = "generation_config.json"
	weightsFile    = "model.safetensors"
	indexFile      = "model.safetensors.index.json"

	maxEndTokens = 1024
)

func (c *Checkpoint) readFolder() error {
	if !c.has(configFile) {
		return c.explainMissingConfig()
	}
	if err := c.readConfig(); err != nil {
		return err
	}
	quantisation, err := quantised.ParseConfig(c.Config)
	if err != nil {
		return fmt.Errorf("%s: %w", configFile, describeJSON(err, c.Config))
	}
	if err := c.readWeights(); err != nil {
		return err
	}
	if c.stored, err = c.tensors.unwrapped(); err != nil {
		return err
	}
	if c.tensors, err = quantisation.Join(c.stored); err != nil {
		return err
	}
	c.tensors, err = c.tensors.fromMLX()
	return err
}

func (c *Checkpoint) readWeights() error {
	switch {
	case c.has(weightsFile):
		return c.readWithAdditions()
	case c.has(indexFile):
		return c.readShards()
	default:
		return c.explainMissingWeights()
	}
}

func (c *Checkpoint) has(name string) bool {
	_, err := fs.Stat(c.Files, name)
	return !errors.Is(err, fs.ErrNotExist)
}

// find returns the first file that matches one of the patterns, or "".
func (c *Checkpoint) find(patterns ...string) string {
	for _, pattern := range patterns {
		if names, _ := fs.Glob(c.Files, pattern); len(names) > 0 {
			return names[0]
		}
	}
	return ""
}

func (c *Checkpoint) explainMissingConfig() error {
	if name := c.find("*.gguf"); name != "" {
		return fmt.Errorf("has no %s; name a GGUF file in it, such as %q", configFile, name)
	}
	if name := c.find("*/"+configFile, "snapshots/*/"+configFile); name != "" {
		return fmt.Errorf("has no %s; name its subfolder %q", configFile, strings.TrimSuffix(name, "/"+configFile))
	}
	return fmt.Errorf("has no %s; name a model's folder or a GGUF file", configFile)
}

func (c *Checkpoint) explainMissingWeights() error {
	if name := c.find("*.safetensors"); name != "" {
		return fmt.Errorf("has %q, but neither %s nor %s; download the missing file", name, weightsFile, indexFile)
	}
	if name := c.find("*.gguf"); name != "" {
		return fmt.Errorf("has no %s; name a GGUF file in it, such as %q", weightsFile, name)
	}
	if c.has(pickled.File) {
		return fmt.Errorf("has only pickled weights (%q), which are never loaded; convert them to safetensors with: %s", pickled.File, pickled.Convert(c.Name))
	}
	if name := c.find("pytorch_model*.bin", "*.pth", "*.pt", "*.ckpt", "*.bin"); name != "" {
		return fmt.Errorf("has only pickled weights (%q), which are never loaded; convert them to safetensors", name)
	}
	return fmt.Errorf("has no weights; download %s", weightsFile)
}

// settings is the part of config.json and generation_config.json that is common to all architectures.
type settings struct {
	EndTokens json.RawMessage `json:"eos_token_id"`
	Text      *settings       `json:"text_config"`
}

func (c *Checkpoint) readConfig() (err error) {
	var config, generation settings
	if c.Config, err = readJSON(c.Files, configFile, &config); err != nil {
		return err
	}
	if _, err := readJSON(c.Files, generationFile, &generation); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return cmp.Or(c.apply(generationFile, &generation), c.apply(configFile, &config), c.apply(configFile, config.Text))
}

func (c *Checkpoint) apply(file string, s *settings) error {
	if s == nil {
		return nil
	}
	ids, ok := tokenList(s.EndTokens)
	if !ok {
		return fmt.Errorf("%s: eos_token_id must be a token id or a list of at most %d", file, maxEndTokens)
	}
	for _, id := range ids {
		c.addEndToken(id)
	}
	return nil
}

// tokenList reads nothing, one id or a list of ids.
func tokenList(text []byte) (ids []int32, ok bool) {
	if len(text) > 0 && text[0] != '[' {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	var list []*int32 // a null is no token, rather than token 0
	if len(text) > 0 && json.Unmarshal(text, &list) != nil || len(list) > maxEndTokens {
		return nil, false
	}
	for _, id := range list {
		if id != nil {
			ids = append(ids, *id)
		}
	}
	return ids, true
}

type shardIndex struct {
	Shards map[string]string `json:"weight_map"`
}

func (i shardIndex) files() []string { return slices.Compact(slices.Sorted(maps.Values(i.Shards))) }

func isInside(shard string) bool {
	return fs.ValidPath(shard) && !strings.ContainsAny(shard, `\:`) && checkName("a shard", shard) == nil
}

// readWithAdditions reads model.safetensors, and the files that an index lists beside it, as quantisers add the MTP head.
// An index that does not list model.safetensors is left from an earlier save.
func (c *Checkpoint) readWithAdditions() error {
	var index shardIndex
	_, _ = readJSON(c.Files, indexFile, &index) // The model needs none.
	shards := index.files()
	if !slices.Contains(shards, weightsFile) {
		shards = []string{weightsFile}
	}
	for _, shard := range shards {
		if isInside(shard) && c.has(shard) {
			if err := c.readShard(shard); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Checkpoint) readShards() error {
	var index shardIndex
	if _, err := readJSON(c.Files, indexFile, &index); err != nil {
		return err
	}
	if len(index.Shards) == 0 {
		return fmt.Errorf("%s: %w", indexFile, damaged("weight_map lists no tensors"))
	}
	for _, shard := range index.files() {
		if !isInside(shard) {
			return fmt.Errorf("%s: weight_map names %.80q, which is not a file inside the folder", indexFile, shard)
		}
		if !c.has(shard) {
			return fmt.Errorf("%s lists %s, which is missing; download it", indexFile, shard)
		}
		if err := c.readShard(shard); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(index.Shards)) {
		if _, ok := c.tensors[name]; !ok {
			return fmt.Errorf("%s lacks tensor %.255q, which %s puts there; download both again", index.Shards[name], name, indexFile)
		}
	}
	return nil
}

func (c *Checkpoint) readShard(name string) error {
	file, err := c.keepOpen(c.Files, name)
	if err == nil {
		err = readSafetensors(file, c.tensors)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
