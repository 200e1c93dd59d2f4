package server

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/specdec/specdec"
)

// defaultCompletionTokens is OpenAI's.
const defaultCompletionTokens = 16

// readCompletion reads the body of /v1/completions.
func (s *Server) readCompletion(f fields) (*call, error) {
	c := s.readCall(f, "prompt")
	listing, prompts := s.readListing(f, c), readPrompts(f)
	f.require(len(prompts)*c.copies <= s.options.MaxChoices,
		"prompt", "the number of prompts times n must be at most %d", s.options.MaxChoices)

	var echo bool
	f.flag("echo", &echo)
	request := &c.request
	request.MaxTokens = cmp.Or(request.MaxTokens, defaultCompletionTokens)
	request.PromptOnly = c.readLimit(f, 0, "n_predict", "max_tokens")
	request.Logprobs = f.integer("logprobs", &request.TopLogprobs)
	f.require(request.TopLogprobs >= 0 && request.TopLogprobs <= maxTopLogprobs, "logprobs", "must be from 0 to %d", maxTopLogprobs)
	request.PromptLogprobs = echo && request.Logprobs

	f.tolerate("suffix", `""`)
	f.tolerate("add_special_tokens", "true")
	if err := f.close(); err != nil {
		return c, err
	}
	for _, prompt := range prompts {
		request.Prompt, request.Tokens, request.Raw = prompt.text, prompt.tokens, true
		if err := c.add(s.engine.Model(), *request); err != nil {
			return c, err
		}
	}
	c.reply = func(a *answer) reply {
		format := completionFormat{a, prompts, echo, make([]int, len(c.requests))}
		return &choicesReply{answer: a, listing: listing, idPrefix: "cmpl-", object: "text_completion", render: format.render}
	}
	return c, nil
}

type prompt struct {
	text   string
	tokens []int32
}

// A tokenID refuses null, which an int32 would take for 0.
type tokenID int32

func (id *tokenID) UnmarshalJSON(raw []byte) error {
	value, err := strconv.ParseInt(string(raw), 10, 32)
	*id = tokenID(value)
	return err
}

func readPrompts(f fields) (prompts []prompt) {
	raw := f.take("prompt")
	texts, _ := oneOrMany[string](raw)
	for _, text := range texts {
		prompts = append(prompts, prompt{text: text})
	}
	if len(prompts) == 0 {
		prompts = tokenPrompts(raw)
	}
	f.require(len(prompts) > 0, "prompt", "must be a string, a list of token ids, or a list of either")
	return prompts
}

func tokenPrompts(raw json.RawMessage) (prompts []prompt) {
	lists, _ := oneOrMany[[]tokenID](raw)
	for _, ids := range lists {
		tokens := make([]int32, len(ids))
		for i, id := range ids {
			tokens[i] = int32(id)
		}
		prompts = append(prompts, prompt{tokens: tokens})
	}
	return prompts
}

type completionFormat struct {
	*answer
	prompts []prompt
	echo    bool
	offsets []int // by choice: where its next token starts, in characters
}

// completionLogprobs has an entry for each token. An echoed prompt's first has null for its probabilities.
type completionLogprobs struct {
	Tokens  []string             `json:"tokens"`
	Values  []*float64           `json:"token_logprobs"`
	Top     []map[string]float64 `json:"top_logprobs"`
	Offsets []int                `json:"text_offset"`
}

func (f completionFormat) render(g gain) choice {
	request, echoed := &f.requests[g.index], ""
	if f.echo && g.first {
		echoed = cmp.Or(f.prompts[g.index/f.copies].text, f.verbatim(request.Tokens))
	}
	rendered := choice{Text: new(echoed + g.Text)}
	if !request.Logprobs {
		return rendered
	}
	list, offset := &completionLogprobs{[]string{}, []*float64{}, []map[string]float64{}, []int{}}, &f.offsets[g.index]
	if request.PromptLogprobs {
		// What the tokenizer put before the text, such as BOS, lies below offset 0.
		*offset = utf8.RuneCountInString(echoed) - utf8.RuneCountInString(f.verbatim(request.Tokens))
		f.list(list, offset, request.Tokens[0], nil)
		for _, logprob := range g.Result.PromptLogprobs {
			f.list(list, offset, logprob.ID, &logprob)
		}
	}
	for _, token := range g.Tokens {
		f.list(list, offset, token.ID, token.Logprob)
	}
	rendered.Logprobs = list
	return rendered
}

// verbatim is the text of tokens, special ones included.
func (f completionFormat) verbatim(tokens []int32) string {
	var text strings.Builder
	for _, token := range tokens {
		text.Write(f.tokenizer.Bytes(token))
	}
	return text.String()
}

func (f completionFormat) list(l *completionLogprobs, offset *int, token int32, logprob *specdec.Logprob) {
	piece := f.tokenizer.Bytes(token)
	var value *float64
	var top map[string]float64
	if logprob != nil {
		value = new(finite(logprob.Value))
		top = map[string]float64{spell(piece): *value}
		for _, other := range logprob.Top {
			// Of two tokens with one spelling, the likelier stays.
			name := spell(f.tokenizer.Bytes(other.ID))
			if known, taken := top[name]; !taken || known < other.Value {
				top[name] = finite(other.Value)
			}
		}
	}
	l.Tokens, l.Values = append(l.Tokens, spell(piece)), append(l.Values, value)
	l.Top, l.Offsets = append(l.Top, top), append(l.Offsets, max(*offset, 0))
	for _, b := range piece {
		if utf8.RuneStart(b) {
			*offset++
		}
	}
}
