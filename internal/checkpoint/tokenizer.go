package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"

	"github.com/specdec/specdec/internal/chat"
	"github.com/specdec/specdec/internal/tokenizer"
)

const (
	tokenizerFile     = "tokenizer.json"
	maxTokenizerBytes = 128 << 20
)

// ErrNoTokenizer marks a checkpoint that has no tokenizer, as opposed to a broken one.
var ErrNoTokenizer = errors.New("has no tokenizer")

// Tokenizer reads the model's tokenizer and chat template.
func (c *Checkpoint) Tokenizer() (*tokenizer.Tokenizer, chat.Config, error) {
	t, config, err := c.readTokenizer()
	if err != nil {
		return nil, chat.Config{}, fmt.Errorf("%s: %w", c.Name, err)
	}
	return t, config, nil
}

// readTokenizer lets what was saved with an adapter win over the base's, in whichever file either keeps it.
func (c *Checkpoint) readTokenizer() (t *tokenizer.Tokenizer, config chat.Config, err error) {
	if c.metadata == nil || c.Files != nil && c.has(tokenizerFile) {
		t, config, err = c.folderTokenizer()
	} else {
		t, config, err = c.ggufTokenizer()
	}
	merged, ok := c.Files.(adapterFiles)
	if !ok || err != nil {
		return t, config, err
	}
	own, err := chat.ReadConfig(merged.adapter)
	maps.Copy(config.SpecialTokens, own.SpecialTokens)
	config.Template = cmp.Or(own.Template, config.Template)
	return t, config, err
}

func (c *Checkpoint) folderTokenizer() (*tokenizer.Tokenizer, chat.Config, error) {
	text, err := readText(c.Files, tokenizerFile, maxTokenizerBytes)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w; download its %s, or save one with transformers", ErrNoTokenizer, tokenizerFile)
	}
	if err != nil {
		return nil, chat.Config{}, err
	}
	settings, err := c.tokenizerSettings()
	if err != nil {
		return nil, chat.Config{}, err
	}
	t, err := tokenizer.ParseWith(text, settings)
	if err != nil {
		return nil, chat.Config{}, err
	}
	config, err := chat.ReadConfig(c.Files)
	return t, config, err
}

func (c *Checkpoint) ggufTokenizer() (*tokenizer.Tokenizer, chat.Config, error) {
	m := &metadata{values: c.metadata.values} // an error stays with this call
	description, config := m.tokenizer(), m.chat()
	if m.err != nil {
		return nil, config, m.err
	}
	if len(description.Tokens) == 0 {
		return nil, config, fmt.Errorf("%w (%s); convert the model again", ErrNoTokenizer, tokensKey)
	}
	var err error
	if description.Settings, err = c.tokenizerSettings(); err != nil {
		return nil, config, err
	}
	t, err := tokenizer.FromGGUF(description)
	return t, config, err
}

func (c *Checkpoint) tokenizerSettings() (s tokenizer.Settings, err error) {
	read := func(name string, into any) {
		if err == nil && c.Files != nil && c.has(name) {
			_, err = readJSON(c.Files, name, into)
		}
	}
	if read("tokenizer_config.json", &s.Config); s.Config["added_tokens_decoder"] == nil {
		read("special_tokens_map.json", &s.SpecialTokens)
		read("added_tokens.json", &s.AddedTokens)
	}
	return s, err
}

func (m *metadata) tokenizer() tokenizer.GGUF {
	g := tokenizer.GGUF{
		Model:          valueOr(m, "tokenizer.ggml.model", ""),
		Pre:            valueOr(m, "tokenizer.ggml.pre", ""),
		Tokens:         valueOr[[]string](m, tokensKey, nil),
		Merges:         valueOr[[]string](m, "tokenizer.ggml.merges", nil),
		Types:          narrow[int32](valueOr[[]int64](m, "tokenizer.ggml.token_type", nil)),
		Scores:         narrow[float32](valueOr[[]float64](m, "tokenizer.ggml.scores", nil)),
		BOS:            m.tokenID("bos"),
		EOS:            m.tokenID("eos"),
		AddEOS:         valueOr(m, "tokenizer.ggml.add_eos_token", false),
		AddSpacePrefix: valueOr(m, "tokenizer.ggml.add_space_prefix", true),
	}
	g.AddBOS = valueOr(m, "tokenizer.ggml.add_bos_token", g.UsuallyAddsBOS())
	g.AddBOS = g.AddBOS || g.Model == "gemma4" // Early files say no, but the model needs it, so llama.cpp overrules them too.
	return g
}

func (m *metadata) chat() chat.Config {
	config := chat.Config{Template: valueOr(m, "tokenizer.chat_template", ""), SpecialTokens: map[string]string{}}
	tokens := valueOr[[]string](m, tokensKey, nil)
	for role, name := range map[string]string{"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"} {
		if id := m.tokenID(role); id >= 0 && int(id) < len(tokens) {
			config.SpecialTokens[name] = tokens[id]
		}
	}
	return config
}

func narrow[To int32 | float32, From int64 | float64](wide []From) []To {
	values := make([]To, len(wide))
	for i, value := range wide {
		values[i] = To(value)
	}
	return values
}
