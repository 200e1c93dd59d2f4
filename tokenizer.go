package specdec

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/specdec/specdec/internal/chat"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/tokenizer"
)

// A Tokenizer is a model's vocabulary and chat template, applied as transformers does. It is safe for concurrent use.
type Tokenizer struct {
	tokenizerParts
	vocabulary    *tokenizer.Tokenizer
	endToken      string  // eos_token, if it names one
	channelTokens []int32 // special, but always spelled in an answer
	// template is nil if there is none. It compiles on first use, so that raw prompts work with a broken one.
	template func() (*chat.Template, error)
}

type tokenizerParts = opaque.Box[parts]

// parts are what the server needs of a Tokenizer beyond its methods.
type parts struct {
	Vocabulary *tokenizer.Tokenizer
	Source     string // of the template
	Render     func(chat.Conversation) (string, error)
}

// OpenTokenizer loads a model's tokenizer alone, for a runtime of your own.
// It reads Options.LoRA, ChatTemplate, Progress and Warn.
func OpenTokenizer(ctx context.Context, name string, options Options) (*Tokenizer, error) {
	if options.Warn == nil {
		options.Warn = func(string) {}
	}
	found, err := locate(ctx, name, options, nil)
	if err != nil {
		return nil, err
	}
	defer found.close()
	files, err := checkpoint.Open(found.base.Path)
	if err != nil {
		return nil, err
	}
	defer files.Close()
	if err := found.merge(files, false); err != nil {
		return nil, err
	}
	return readTokenizer(files, options.ChatTemplate)
}

func readTokenizer(files *checkpoint.Checkpoint, template string) (*Tokenizer, error) {
	vocabulary, config, err := files.Tokenizer()
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{vocabulary: vocabulary, endToken: config.SpecialTokens["eos_token"]}
	if template != "" {
		config.Template, config.ToolTemplate = template, ""
	}
	*opaque.Open(t) = parts{Vocabulary: vocabulary, Source: config.Template, Render: t.render}
	for _, text := range chat.ChannelTokens(config.Template) {
		if token, known := vocabulary.ID(text); known {
			t.channelTokens = append(t.channelTokens, token)
		}
	}
	if config.Template != "" {
		t.template = sync.OnceValues(func() (*chat.Template, error) { return chat.New(config) })
	}
	if template != "" {
		if _, err := t.template(); err != nil {
			return nil, fmt.Errorf("the given template: %w", err)
		}
	}
	return t, nil
}

// answerStream returns nil for a nil Tokenizer. A raw answer continues its prompt, so a leading space belongs to it.
func (t *Tokenizer) answerStream(raw bool) *tokenizer.Stream {
	switch {
	case t == nil:
		return nil
	case raw:
		return t.vocabulary.ContinueStream()
	}
	return t.vocabulary.NewStream()
}

// Encode returns the tokens of a text, and adds none of its own.
func (t *Tokenizer) Encode(text string) []int32 { return t.vocabulary.Encode(text, false) }

// Decode returns the text of tokens, leaving out special ones.
func (t *Tokenizer) Decode(tokens []int32) string { return t.vocabulary.Decode(tokens, true) }

// Bytes returns a token's own text, a special token's too. It may be part of a character.
func (t *Tokenizer) Bytes(token int32) []byte { return slices.Clone(t.vocabulary.Bytes(token)) }

// HasTemplate reports whether there is a chat template. Base models may have none.
func (t *Tokenizer) HasTemplate() bool { return t.template != nil }

// Render puts a conversation in the chat template. Unless variables say otherwise, "add_generation_prompt" is
// true and "enable_thinking" is false, as block drafters are trained. A time.Time under "strftime_now" pins the
// date that the template sees.
func (t *Tokenizer) Render(messages []Message, variables map[string]any) (string, error) {
	turns := make([]chat.Message, len(messages))
	for i, message := range messages {
		turns[i] = chat.Message{Role: message.Role, Content: message.Content}
	}
	return t.render(chat.Conversation{Messages: turns, Variables: variables})
}

func (t *Tokenizer) render(conversation chat.Conversation) (string, error) {
	if t.template == nil {
		return "", errors.New("the model has no chat template: give one, or use a raw prompt")
	}
	template, err := t.template()
	if err != nil {
		return "", err
	}
	variables := map[string]any{"enable_thinking": false}
	maps.Copy(variables, conversation.Variables)
	conversation.Variables = variables
	return template.Render(conversation)
}

// reasoningMarks returns what the model writes around its reasoning, or "" if its template shows none.
func (t *Tokenizer) reasoningMarks() (start, end string) {
	return chat.ReasoningMarks(opaque.Open(t).Source)
}
