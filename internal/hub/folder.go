package hub

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/pickled"
)

const (
	configFile          = "config.json"
	weightsFile         = "model.safetensors"
	indexFile           = "model.safetensors.index.json"
	adapterConfigFile   = "adapter_config.json"
	adapterWeightsFile  = "adapter_model.safetensors"
	tokenizerFile       = "tokenizer.json"
	tokenizerConfigFile = "tokenizer_config.json"

	maxJSONBytes = 64 << 20
)

// optionalFiles are all the others that anything looks for in a folder, so that a name behaves as its folder does.
func optionalFiles() []string {
	return []string{
		tokenizerFile, tokenizerConfigFile, "special_tokens_map.json", "added_tokens.json",
		"chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja",
		"generation_config.json", adapterConfigFile, "mask_embedding.pt", "README.md",
	}
}

// hasFolder reports whether the cache holds enough to load.
func (f *fetcher) hasFolder() bool {
	hasAdapter := f.hasAll([]string{adapterConfigFile, adapterWeightsFile})
	if f.Adapter || !f.cache.has(weightsFile) && !f.cache.has(indexFile) {
		return hasAdapter
	}
	shards, err := f.shards()
	return f.cache.has(configFile) && (f.cache.has(weightsFile) || err == nil && f.hasAll(shards))
}

// fetchFolder fetches the weights last, so that their presence means that the rest is there too.
func (f *fetcher) fetchFolder(ctx context.Context) error {
	err := errNoFile
	if !f.Adapter {
		err = f.pin(ctx, configFile)
	}
	find := f.findWeights
	if errors.Is(err, errNoFile) {
		find, err = f.findAdapter, f.pin(ctx, adapterConfigFile)
	}
	var weights []string
	if err == nil {
		weights, err = find(ctx)
	}
	if errors.Is(err, errNoFile) {
		return f.explainMissing(ctx)
	}
	if err != nil {
		return err
	}
	for _, file := range optionalFiles() {
		if err := f.fetch(ctx, file); err != nil && !errors.Is(err, errNoFile) {
			return err
		}
	}
	return f.fetchAll(ctx, weights)
}

// findWeights returns the names of the safetensors files: the model's, or else those of its adapter.
func (f *fetcher) findWeights(ctx context.Context) (weights []string, err error) {
	if weights, err = []string{weightsFile}, f.find(ctx, weightsFile); errors.Is(err, errNoFile) {
		if err = f.fetch(ctx, indexFile); errors.Is(err, errNoFile) {
			return f.findAdapter(ctx)
		} else if err == nil {
			weights, err = f.shards()
		}
	} else if err == nil {
		weights, err = f.withAdditions(ctx)
	}
	if err == nil {
		err = f.fetch(ctx, configFile)
	}
	if err != nil || f.Accept == nil || f.hasAll(weights) {
		return weights, err
	}
	config, err := f.readJSON(configFile)
	if err != nil {
		return nil, err
	}
	return weights, f.Accept(config)
}

// withAdditions lists the files that an index names beside model.safetensors, as quantisers add the MTP head.
// model.safetensors comes last, since it stands for all of them in the cache.
func (f *fetcher) withAdditions(ctx context.Context) ([]string, error) {
	if err := f.fetch(ctx, indexFile); err != nil && !errors.Is(err, errNoFile) {
		return nil, err
	}
	shards, _ := f.shards() // The model needs no index.
	if i := slices.Index(shards, weightsFile); i >= 0 {
		return append(slices.Delete(shards, i, i+1), weightsFile), nil
	}
	return []string{weightsFile}, nil
}

func (f *fetcher) findAdapter(ctx context.Context) ([]string, error) {
	return []string{adapterWeightsFile}, f.find(ctx, adapterWeightsFile)
}

// explainMissing says what a repository has in place of what was wanted.
func (f *fetcher) explainMissing(ctx context.Context) error {
	host := f.settings.endpoint.Host
	pickles := []string{"adapter_model.bin"}
	err := fmt.Errorf("%s has no %s with %s for it; name an adapter that peft saved", host, adapterConfigFile, adapterWeightsFile)
	if !f.Adapter {
		pickles = append(pickles, "pytorch_model.bin", "pytorch_model.bin.index.json")
		err = fmt.Errorf("it has neither %s nor %s; choose a model with safetensors weights", weightsFile, indexFile)
		if !f.pinned {
			err = fmt.Errorf("it is not a local path, and %s has no %s for it; check the name (a GGUF model is org/name:Q4_K_M)", host, configFile)
		}
	}
	for _, pickle := range pickles {
		if f.pinned && f.find(ctx, pickle) == nil {
			err = fmt.Errorf("its weights are only in %s, a pickle, which can run code; convert them to safetensors and give that folder",
				strings.TrimSuffix(pickle, ".index.json"))
			if pickle == pickled.File {
				command, folder := pickled.Download(f.name.repo, f.name.revision)
				err = fmt.Errorf("%w, which this makes as %s: %s", err, folder, command)
			}
		}
	}
	if f.Adapter {
		return err
	}
	return f.offerGGUF(ctx, "its models are GGUF files", err)
}

// shards returns the files that the cached index names.
func (f *fetcher) shards() ([]string, error) {
	text, err := f.readJSON(indexFile)
	if err != nil {
		return nil, err
	}
	return parseIndex(text)
}

func parseIndex(text []byte) ([]string, error) {
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &index); err != nil || len(index.WeightMap) == 0 {
		return nil, fmt.Errorf("%s has no readable weight_map; choose another model or revision", indexFile)
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	for _, shard := range shards {
		if !staysInside(shard) || !strings.HasSuffix(shard, ".safetensors") {
			return nil, fmt.Errorf("%s: weight_map names %q, which is not a safetensors file of the model; choose another model", indexFile, shard)
		}
	}
	return shards, nil
}

func (f *fetcher) readJSON(file string) ([]byte, error) {
	path := f.cache.path(file)
	if info, err := os.Stat(path); err == nil && info.Size() > maxJSONBytes {
		return nil, fmt.Errorf("%s is over %d MiB; choose another model", file, maxJSONBytes>>20)
	}
	return os.ReadFile(path)
}
