package specdec

import (
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/target"
)

// The limits of a Request.
const (
	MaxStops       = 64
	MaxStopBytes   = 1024
	MaxStopTokens  = 1024
	MaxTopLogprobs = 100
	MaxTree        = 512 // rows, and the limit of a block too
	MaxSaltBytes   = 1024
)

// A Request asks for one answer. Its slices and maps must not change until that has ended.
type Request struct {
	// Prompt is the user's message. It follows Messages, if there are any, in the model's chat template.
	Prompt   string
	Messages []Message
	// TemplateVariables go to the chat template, such as "enable_thinking", which is false unless given.
	TemplateVariables map[string]any
	// Raw continues Prompt as it is, with no chat template.
	Raw bool
	// Tokens is a prompt that is already encoded, in place of all the above.
	Tokens []int32

	// Hint is the answer that the caller expects, such as the file that is to be edited. Lookup guesses from it, so
	// the parts that the answer shares with it come faster. It never changes the text, and must fit the context.
	// A drafter without lookup cannot use it, which Options.Warn is told once.
	Hint string
	// HintTokens is a hint that is already encoded, in place of Hint.
	HintTokens []int32
	// CacheSalt separates clients. Only requests with the same salt share cached prefixes and what the drafter
	// remembers, so no guess comes from another client's text. The empty salt is one like any other.
	CacheSalt string

	// MaxTokens limits the answer. 0 means until the context is full.
	MaxTokens int
	// MinTokens is how many tokens come before an end token, a stop token or a stop string may end the answer.
	// A Constraint that allows no more ends it sooner.
	MinTokens int
	// Stop lists texts that end the answer. They are left out of its text, and may spell special tokens.
	Stop []string
	// StopTokens end the answer as end tokens do, even with IgnoreEnd.
	StopTokens []int32
	// KeepSpecial spells special tokens in the text, except the one that ends the answer.
	KeepSpecial bool
	// KeepTokens does so for these tokens alone, such as those that mark a tool call.
	KeepTokens []int32
	// IgnoreEnd goes on past end tokens.
	IgnoreEnd bool
	// PromptOnly gives no answer, only the prompt's captures or log-probabilities.
	PromptOnly bool

	// Constraint, if set, is the form that the answer must have after its reasoning. The answer is whole unless the
	// token limit or a stop string cuts it.
	Constraint *Constraint
	Reasoning  Reasoning

	Sampling    Sampling
	Speculation Speculation

	// Logprobs gives each token of the answer a Logprob, and PromptLogprobs each token of the prompt.
	Logprobs, PromptLogprobs bool
	// TopLogprobs is how many alternatives each Logprob lists.
	TopLogprobs int
	// Layers lists the layers to capture, for every token that the target runs: all but the answer's last.
	Layers []int
}

// A Message is one turn of a conversation.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// Sampling says how tokens are chosen. The zero value is greedy, and a zero member has no effect.
// LogitBias applies first; then the penalties, Processor, a Constraint, Temperature, TopK, TopP and MinP.
type Sampling struct {
	Temperature float64
	TopK        int
	TopP, MinP  float64
	// Seed fixes the text, with any drafter or none, and in every release.
	Seed uint64

	// RepetitionPenalty is transformers', for tokens of the prompt and the answer.
	RepetitionPenalty float64
	// PresencePenalty and FrequencyPenalty are OpenAI's, for tokens of the answer.
	PresencePenalty, FrequencyPenalty float64
	// LogitBias is added to logits. −Inf bans a token. The model's suppress_tokens are banned unless they have an entry.
	LogitBias map[int32]float32
	// Processor may change the logits for the token after answer. It is called once for each
	// token of the answer, in order, and never for a rejected guess. It borrows both slices, and every request
	// waits while it runs, so it must not call its Decoder or any Engine on the same device. An error or a panic
	// fails its own request alone.
	Processor func(answer []int32, logits []float32) error
}

// Speculation says how much to verify in a round, which never changes the text. With the zero value, a controller
// picks the size that gives most tokens a second; counts of guesses then vary with the machine's timing.
type Speculation struct {
	// Block is the rows of a chain, anchor included, so 1 is plain decoding. With Tree it limits the depth.
	Block int
	// Tree is the rows of a tree, anchor included.
	Tree int
}

// Check returns a RequestError for a value that no model could honour.
func (s Speculation) Check() error {
	switch {
	case s.Block < 0 || s.Block > MaxTree:
		return refuse("Block", "block is %d, but must be from 1 to %d", s.Block, MaxTree)
	case s.Tree < 0 || s.Tree > MaxTree:
		return refuse("Tree", "tree is %d, but must be from 1 to %d", s.Tree, MaxTree)
	}
	return nil
}

// Check returns a RequestError for a value that no model could honour.
func (s Sampling) Check() error {
	const largest = math.MaxFloat32
	for _, limit := range [...]struct {
		field, name      string
		value, low, high float64
		must             string
	}{
		{"Temperature", "temperature", s.Temperature, 0, largest, "0 or more"},
		{"TopK", "top-k", float64(s.TopK), 0, largest, "0 or more"},
		{"TopP", "top-p", s.TopP, 0, 1, "from 0 to 1"},
		{"MinP", "min-p", s.MinP, 0, 1, "from 0 to 1"},
		{"RepetitionPenalty", "the repetition penalty", s.RepetitionPenalty, 0, largest, "above 0"},
		{"PresencePenalty", "the presence penalty", s.PresencePenalty, -largest, largest, "finite"},
		{"FrequencyPenalty", "the frequency penalty", s.FrequencyPenalty, -largest, largest, "finite"},
	} {
		if !(limit.value >= limit.low && limit.value <= limit.high) {
			return refuse(limit.field, "%s is %g, but must be %s", limit.name, limit.value, limit.must)
		}
	}
	return nil
}

func (r *Request) check(info target.Info, hasTokenizer bool) error {
	for _, err := range [...]error{r.Sampling.Check(), r.Speculation.Check(), r.Reasoning.check(), r.checkStops(hasTokenizer)} {
		if err != nil {
			return err
		}
	}
	switch {
	case r.MaxTokens < 0:
		return refuse("MaxTokens", "the token limit is %d, but cannot be negative", r.MaxTokens)
	case r.MinTokens < 0 || r.MaxTokens > 0 && r.MinTokens > r.MaxTokens:
		return refuse("MinTokens", "the least number of tokens is %d, but must be from 0 to the token limit", r.MinTokens)
	case len(r.StopTokens) > MaxStopTokens:
		return refuse("StopTokens", "there are %d stop tokens, but the limit is %d", len(r.StopTokens), MaxStopTokens)
	case strayToken(r.StopTokens, info) >= 0:
		return refuse("StopTokens", "stop token %d is outside the vocabulary of %d", r.StopTokens[strayToken(r.StopTokens, info)], info.Vocabulary)
	case r.TopLogprobs < 0 || r.TopLogprobs > MaxTopLogprobs:
		return refuse("TopLogprobs", "top logprobs is %d, but must be from 0 to %d", r.TopLogprobs, MaxTopLogprobs)
	case len(r.CacheSalt) > MaxSaltBytes:
		return refuse("CacheSalt", "the salt has %d bytes, but the limit is %d", len(r.CacheSalt), MaxSaltBytes)
	case r.Speculation.Tree > 1 && !info.Trees:
		return refuse("Tree", "this target cannot verify trees: use a block")
	}
	for token, bias := range r.Sampling.LogitBias {
		if token < 0 || int(token) >= info.Vocabulary {
			return refuse("LogitBias", "the logit bias names token %d, outside the vocabulary of %d", token, info.Vocabulary)
		}
		if !(bias <= math.MaxFloat32) {
			return refuse("LogitBias", "the logit bias of token %d is %g, but must be finite or -Inf", token, bias)
		}
	}
	if err := capture.CheckLayers(r.Layers, info.Layers); err != nil {
		return &RequestError{"Layers", err}
	}
	return nil
}

func (r *Request) checkStops(hasTokenizer bool) error {
	unusable := func(stop string) bool { return stop == "" || len(stop) > MaxStopBytes || !utf8.ValidString(stop) }
	switch {
	case len(r.Stop) > MaxStops:
		return refuse("Stop", "there are %d stop strings, but the limit is %d", len(r.Stop), MaxStops)
	case slices.ContainsFunc(r.Stop, unusable):
		return refuse("Stop", "a stop string must be 1 to %d bytes of UTF-8", MaxStopBytes)
	case len(r.Stop) > 0 && !hasTokenizer:
		return refuse("Stop", "stop strings need a tokenizer, and the model has none")
	}
	return nil
}

// encode returns the prompt's tokens, which leave room in the context for an answer.
func (r *Request) encode(tokenizer *Tokenizer, info target.Info) ([]int32, error) {
	room := info.Context - 1
	if r.PromptOnly {
		room = info.Context
	}
	tooLong := func(field, about string, tokens int) error {
		return refuse(field, "%w: it has %s%d tokens, and the model's context holds %d with the answer",
			ErrTooLong, about, tokens, info.Context)
	}
	field, tokens := "Tokens", r.Tokens
	if len(tokens) == 0 {
		field = "Prompt"
		text, err := r.text(tokenizer)
		if err != nil {
			return nil, err
		}
		if least := tokenizer.vocabulary.MinTokens(text); least > room {
			return nil, tooLong(field, "at least ", least)
		}
		tokens = tokenizer.vocabulary.Encode(text, r.Raw)
	} else if r.Prompt != "" || len(r.Messages) > 0 {
		return nil, refuse(field, "the prompt is given both as tokens and as text")
	}

	switch stray := strayToken(tokens, info); {
	case len(tokens) == 0:
		return nil, refuse(field, "the prompt is empty once it is encoded")
	case len(tokens) > room:
		return nil, tooLong(field, "", len(tokens))
	case stray >= 0:
		return nil, refuse(field, "the prompt has token %d, outside the vocabulary of %d", tokens[stray], info.Vocabulary)
	}
	return tokens, nil
}

// strayToken is the index of the first token outside the vocabulary, or -1.
func strayToken(tokens []int32, info target.Info) int {
	return slices.IndexFunc(tokens, func(id int32) bool { return id < 0 || int(id) >= info.Vocabulary })
}

// encodeHint returns the hint's tokens, if there is one.
func (r *Request) encodeHint(tokenizer *Tokenizer, info target.Info) ([]int32, error) {
	field, tokens := "HintTokens", r.HintTokens
	if r.Hint != "" {
		switch field = "Hint"; {
		case len(tokens) > 0:
			return nil, refuse(field, "the expected answer is given both as tokens and as text")
		case tokenizer == nil:
			return nil, refuse(field, "the model has no tokenizer: give the expected answer as tokens")
		case tokenizer.vocabulary.MinTokens(r.Hint) > info.Context:
			return nil, refuse(field, "the expected answer is longer than the model's context of %d tokens", info.Context)
		}
		tokens = tokenizer.Encode(r.Hint)
	}
	switch stray := strayToken(tokens, info); {
	case len(tokens) > info.Context:
		return nil, refuse(field, "the expected answer is longer than the model's context of %d tokens", info.Context)
	case stray >= 0:
		return nil, refuse(field, "the expected answer has token %d, outside the vocabulary of %d", tokens[stray], info.Vocabulary)
	}
	return tokens, nil
}

func (r *Request) text(tokenizer *Tokenizer) (string, error) {
	switch {
	case len(r.Messages) == 0 && (r.Prompt == "" || !r.Raw && strings.TrimSpace(r.Prompt) == ""):
		return "", refuse("Prompt", "the prompt is empty")
	case tokenizer == nil:
		return "", refuse("Prompt", "the model has no tokenizer: add its tokenizer.json, or give the prompt as tokens")
	case r.Raw && len(r.Messages) > 0:
		return "", refuse("Raw", "a raw prompt has no chat template, so it cannot have messages")
	case r.Raw:
		return r.Prompt, nil
	}
	messages := r.Messages
	if r.Prompt != "" {
		messages = append(slices.Clip(messages), Message{Role: "user", Content: r.Prompt})
	}
	text, err := tokenizer.Render(messages, r.TemplateVariables)
	if err != nil {
		return "", &RequestError{"Messages", err}
	}
	return text, nil
}
