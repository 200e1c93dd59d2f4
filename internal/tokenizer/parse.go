package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// maxGap bounds the ids that may go unused, so that a stray id cannot ask for a huge table.
const maxGap = 1 << 16

// definition mirrors tokenizer.json. Truncation and padding are left out, as transformers
// leaves them off unless asked.
type definition struct {
	AddedTokens   []addedToken    `json:"added_tokens"`
	Normalizer    *stage          `json:"normalizer"`
	PreTokenizer  *stage          `json:"pre_tokenizer"`
	PostProcessor *stage          `json:"post_processor"`
	Decoder       *stage          `json:"decoder"`
	Model         modelDefinition `json:"model"`
}

type modelDefinition struct {
	Type         string           `json:"type"`
	Vocab        map[string]int32 `json:"vocab"`
	Merges       []any            `json:"merges"` // each "a b" or ["a", "b"]
	Dropout      float64          `json:"dropout"`
	Unknown      string           `json:"unk_token"`
	Prefix       string           `json:"continuing_subword_prefix"`
	Suffix       string           `json:"end_of_word_suffix"`
	FuseUnknown  bool             `json:"fuse_unk"`
	ByteFallback bool             `json:"byte_fallback"`
	IgnoreMerges bool             `json:"ignore_merges"`
}

// Parse reads the contents of a tokenizer.json. It refuses, by name, any stage that it cannot apply exactly.
func Parse(tokenizerJSON []byte) (*Tokenizer, error) { return ParseWith(tokenizerJSON, Settings{}) }

// ParseWith also adds the tokens that only the files beside it have.
func ParseWith(tokenizerJSON []byte, settings Settings) (*Tokenizer, error) {
	var def definition
	err := json.Unmarshal(bytes.TrimPrefix(tokenizerJSON, []byte("\uFEFF")), &def)
	if kind := def.Model.Type; kind != "" && kind != "BPE" {
		return nil, fmt.Errorf("tokenizer.json: model type %q is not supported; use a model with a BPE tokenizer", kind)
	}
	if err != nil {
		return nil, fmt.Errorf("tokenizer.json is damaged (%w); download it again", err)
	}
	if err := settings.addTo(&def); err != nil {
		return nil, err
	}
	t, err := def.build()
	if err != nil {
		return nil, fmt.Errorf("tokenizer.json: %w", err)
	}
	return t, nil
}

func (def *definition) build() (*Tokenizer, error) {
	model, err := def.Model.build()
	if err != nil {
		return nil, fmt.Errorf("model: %w", err)
	}
	b := builder{Tokenizer: &Tokenizer{model: model}}
	for _, part := range []struct {
		field string
		stage *stage
		add   func(stage) error
	}{
		{"normalizer", def.Normalizer, b.addNormalizer},
		{"pre_tokenizer", def.PreTokenizer, b.addSplitter},
		{"post_processor", def.PostProcessor, b.addPostProcessor},
		{"decoder", def.Decoder, b.addDecoder},
	} {
		if err := part.stage.each(part.add); err != nil {
			return nil, fmt.Errorf("%s: %w", part.field, err)
		}
	}
	if b.lastDecoder == "" {
		return nil, errors.New("decoder is missing, so tokens cannot become text; use the model's own file")
	}
	if err := b.indexTokens(def.AddedTokens); err != nil {
		return nil, err
	}
	if err := b.checkSurrounding(); err != nil {
		return nil, fmt.Errorf("post_processor: %w", err)
	}
	b.measureShares(b.byteLevel, b.mark)
	return b.Tokenizer, nil
}

func (def *modelDefinition) build() (bpe, error) {
	m := bpe{
		vocab: def.Vocab, merges: make(map[[2]int32]merge, len(def.Merges)),
		ignoreMerges: def.IgnoreMerges, unknown: none, fuseUnknown: def.FuseUnknown,
	}
	switch {
	case len(def.Vocab) == 0:
		return m, errors.New("vocab is missing or empty; use the model's own file")
	case def.Merges == nil:
		return m, errors.New("merges is missing; use a model with a BPE tokenizer")
	case def.Dropout != 0:
		return m, errors.New("dropout is for training; set it to null")
	case def.Prefix != "" || def.Suffix != "":
		return m, unsupported("a continuing_subword_prefix or end_of_word_suffix")
	}
	if id, ok := def.Vocab[def.Unknown]; ok {
		m.unknown = id
	}
	for rank, entry := range def.Merges {
		if left, right, ok := mergeParts(entry); !ok || !m.addMerge(left, right, rank) {
			return m, fmt.Errorf("merges[%d] is not two tokens of vocab that join into a third; download the model again", rank)
		}
	}
	if def.ByteFallback {
		err := m.findByteTokens()
		return m, err
	}
	return m, nil
}

func mergeParts(entry any) (left, right string, ok bool) {
	switch entry := entry.(type) {
	case string:
		return strings.Cut(entry, " ")
	case []any:
		if len(entry) == 2 {
			left, _ = entry[0].(string)
			right, _ = entry[1].(string)
		}
	}
	return left, right, left != "" && right != ""
}

// indexTokens builds the tables by id and the tries of added tokens.
func (t *Tokenizer) indexTokens(added []addedToken) error {
	count := len(t.model.vocab) + len(added)
	t.tokens = make([]string, 0, count)
	for token, id := range t.model.vocab {
		if err := t.place(token, id, count); err != nil {
			return fmt.Errorf("model: vocab: %w", err)
		}
	}
	t.added = make(map[string]int32, len(added))
	for i := range added {
		if err := t.addToken(&added[i], count); err != nil {
			return fmt.Errorf("added_tokens: %w", err)
		}
	}
	t.special = make([]bool, len(t.tokens))
	for _, token := range added {
		if token.Special && token.Content != "" {
			t.special[token.ID] = true
		}
	}
	t.pieces = make([][]byte, len(t.tokens))
	arena := make([]byte, 0, 8*len(t.tokens))
	for id, token := range t.tokens {
		start := len(arena)
		arena = t.decoder.appendPiece(arena, token)
		t.pieces[id] = arena[start:len(arena):len(arena)]
	}
	for _, token := range added { // One that is found in normalized text may take a space with it, and gives that back.
		if token.Normalized && !token.Special && token.Content != "" {
			t.pieces[token.ID] = t.decoder.appendPiece(nil, t.normalize(token.Content))
		}
	}
	return nil
}

func (t *Tokenizer) addToken(token *addedToken, count int) error {
	if token.Content == "" {
		return nil
	}
	if id, ok := t.ID(token.Content); ok {
		token.ID = id
	}
	t.added[token.Content] = token.ID
	if token.Normalized {
		t.normalizedAdded.insert(t.normalize(token.Content), token)
	} else {
		t.rawAdded.insert(token.Content, token)
	}
	return t.place(token.Content, token.ID, count)
}

// place records a token under its id, in a vocabulary of count tokens.
func (t *Tokenizer) place(token string, id int32, count int) error {
	if id < 0 || int(id) >= count+maxGap {
		return fmt.Errorf("%q has id %d among %d tokens; download the model again", token, id, count)
	}
	if missing := int(id) + 1 - len(t.tokens); missing > 0 {
		t.tokens = append(t.tokens, make([]string, missing)...)
	}
	if other := t.tokens[id]; other != "" && other != token {
		return fmt.Errorf("%q and %q share id %d; download the model again", min(token, other), max(token, other), id)
	}
	t.tokens[id] = token
	return nil
}
