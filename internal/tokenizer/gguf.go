package tokenizer

import (
	"fmt"
	"slices"
)

// GGUF holds the tokenizer.ggml.* metadata of a GGUF file.
type GGUF struct {
	Model          string // "gpt2" (byte-level), "llama" (SentencePiece) or "gemma4" (SentencePiece's spelling, with merges)
	Pre            string // names the pre-tokenizer of a "gpt2" model
	Tokens         []string
	Types          []int32   // by token; may be empty
	Scores         []float32 // by token, for "llama"
	Merges         []string  // for "gpt2" and "gemma4"
	BOS, EOS       int32     // -1 for none
	AddBOS, AddEOS bool
	AddSpacePrefix bool // for "llama"; a file that does not say means true

	Settings Settings // of an adapter that is merged into the model
}

// Values of tokenizer.ggml.token_type.
const (
	ggufUnknown     = 2
	ggufControl     = 3
	ggufUserDefined = 4
	ggufUnused      = 5
)

// The patterns that the models' own tokenizer.json files hold, and GGUF only names.
const (
	contractions  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|`
	spaces        = `|\s*[\r\n]+|\s+(?!\S)|\s+`
	llama3Pattern = contractions + `[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*` + spaces
	qwen2Pattern  = contractions + `[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*` + spaces
	qwen35Pattern = contractions + `[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` + spaces

	upper         = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lower         = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	tekkenPattern = `[^\r\n\p{L}\p{N}]?` + upper + `*` + lower + `+|[^\r\n\p{L}\p{N}]?` + upper + `+` + lower +
		`*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*` + spaces

	contraction  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)?`
	o200kPattern = `[^\r\n\p{L}\p{N}]?` + upper + `*` + lower + `+` + contraction + `|[^\r\n\p{L}\p{N}]?` + upper + `+` + lower +
		`*` + contraction + `|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*` + spaces
)

const sentencePieceMark = "▁"

// UsuallyAddsBOS is llama.cpp's AddBOS for a file that does not say.
func (g *GGUF) UsuallyAddsBOS() bool {
	return g.Model == "llama" || slices.Contains([]string{"llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0", "tekken"}, g.Pre)
}

// FromGGUF builds the tokenizer that a GGUF file describes.
func FromGGUF(g GGUF) (*Tokenizer, error) {
	def, err := g.definition()
	if err == nil {
		err = g.Settings.addTo(def)
	}
	if err != nil {
		return nil, err
	}
	t, err := def.build()
	if err != nil {
		return nil, fmt.Errorf("tokenizer.ggml: %w", err)
	}
	if g.Model == "llama" {
		t.model.mergeByScore(t.tokens[:min(len(t.tokens), len(g.Scores))], g.Scores)
	}
	if max(g.BOS, g.EOS) >= int32(len(g.Tokens)) {
		return nil, fmt.Errorf("tokenizer.ggml.bos_token_id or eos_token_id is %d among %d tokens; convert the model again",
			max(g.BOS, g.EOS), len(g.Tokens))
	}
	if g.AddBOS && t.has(g.BOS) {
		t.prefix = []int32{g.BOS}
	}
	if g.AddEOS && t.has(g.EOS) {
		t.suffix = []int32{g.EOS}
	}
	return t, nil
}

// definition returns the tokenizer.json that g was made from.
func (g *GGUF) definition() (*definition, error) {
	if len(g.Types) != 0 && len(g.Types) != len(g.Tokens) {
		return nil, g.wrongLength("token_type", len(g.Types))
	}
	def := &definition{Model: modelDefinition{Vocab: make(map[string]int32, len(g.Tokens)), Merges: []any{}}}
	for id, token := range g.Tokens {
		var kind int32
		if len(g.Types) != 0 {
			kind = g.Types[id]
		}
		switch kind {
		case ggufUnused: // padding up to the size of the embedding
		case ggufUnknown, ggufControl, ggufUserDefined:
			added := addedToken{ID: int32(id), Content: token, Special: kind != ggufUserDefined}
			def.AddedTokens = append(def.AddedTokens, added)
			fallthrough
		default:
			def.Model.Vocab[token] = int32(id)
		}
	}
	switch g.Model {
	case "gpt2":
		return def, g.describeByteLevel(def)
	case "llama":
		describeSentencePiece(def, g.AddSpacePrefix)
		if len(g.Scores) != len(g.Tokens) {
			return nil, g.wrongLength("scores", len(g.Scores))
		}
		return def, nil
	case "gemma4":
		describeSentencePiece(def, false)
		return def, g.describeMerges(def)
	}
	return nil, unsupported("tokenizer.ggml.model %q", g.Model)
}

func (g *GGUF) wrongLength(field string, length int) error {
	return fmt.Errorf("tokenizer.ggml.%s has %d entries for %d tokens; convert the model again", field, length, len(g.Tokens))
}

func (g *GGUF) describeByteLevel(def *definition) error {
	var stages []stage
	var regex string
	switch g.Pre {
	case "gpt-2", "phi-2", "gigachat", "a.x-4.0", "mellum", "olmo", "trillion":
		regex = gpt2Pattern
	case "smollm", "starcoder", "refact", "minerva-7b":
		regex, stages = gpt2Pattern, []stage{{Type: "Digits", IndividualDigits: true}}
	case "llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0":
		regex, def.Model.IgnoreMerges = llama3Pattern, true
	case "smaug-bpe", "dbrx":
		regex = llama3Pattern
	case "tekken":
		regex, def.Model.IgnoreMerges = tekkenPattern, true
	case "gpt-4o":
		regex, def.Model.IgnoreMerges = o200kPattern, true
	case "qwen2", "deepseek-r1-qwen":
		regex, def.Normalizer = qwen2Pattern, &stage{Type: "NFC"}
	case "megrez", "kormo":
		regex = qwen2Pattern
	case "qwen35":
		regex, def.Normalizer = qwen35Pattern, &stage{Type: "NFC"}
	default:
		return fmt.Errorf("tokenizer.ggml.pre %.40q is not supported; use the model's safetensors folder, which has its tokenizer.json", g.Pre)
	}
	def.PreTokenizer = &stage{Type: "Sequence", PreTokenizers: append(stages,
		stage{Type: "Split", Behavior: "Isolated", Pattern: pattern{Regex: regex}},
		stage{Type: "ByteLevel", AddPrefixSpace: new(false), UseRegex: new(false)})}
	def.Decoder = &stage{Type: "ByteLevel"}
	return g.describeMerges(def)
}

func (g *GGUF) describeMerges(def *definition) error {
	if len(g.Merges) == 0 {
		return g.wrongLength("merges", 0)
	}
	for _, merge := range g.Merges {
		def.Model.Merges = append(def.Model.Merges, merge)
	}
	return nil
}

func describeSentencePiece(def *definition, spacePrefix bool) {
	normalizers := []stage{{Type: "Replace", Pattern: pattern{String: " "}, Content: sentencePieceMark}}
	decoders := []stage{{Type: "Replace", Pattern: pattern{String: sentencePieceMark}, Content: " "}, {Type: "ByteFallback"}, {Type: "Fuse"}}
	if spacePrefix { // As in llama.cpp, the space also follows each special token: the file does not say otherwise.
		normalizers = append(normalizers, stage{Type: "Prepend", Prepend: sentencePieceMark})
		decoders = append(decoders, stage{Type: "Strip", Content: " ", Start: 1})
	}
	def.Normalizer = &stage{Type: "Sequence", Normalizers: normalizers}
	def.Decoder = &stage{Type: "Sequence", Decoders: decoders}
	def.Model.ByteFallback = true
}

// mergeByScore derives SentencePiece's merges: any two tokens may join into a third, and the
// higher its score, the sooner.
func (m *bpe) mergeByScore(tokens []string, scores []float32) {
	const longestPiece = 512 // SentencePiece's own limit; the work is quadratic in it
	ascending := slices.Sorted(slices.Values(scores))
	for id, token := range tokens {
		below, _ := slices.BinarySearch(ascending, scores[id])
		for cut := 1; cut < len(token) && len(token) <= longestPiece; cut++ {
			m.addMerge(token[:cut], token[cut:], len(scores)-below)
		}
	}
}
