package adapt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/chat"
)

const (
	// A wave is the texts that are written together. Its captures are what a run holds in memory besides the sums.
	waveTexts, heldOutTexts = 32, 12
	maxPromptTokens         = 512
	answerTokens            = 192
	// maxSkips is how many built-in prompts in a row may be too long before the contexts count as too short.
	maxSkips = 1000
)

// A text is a prompt with the model's greedy answer.
type text struct {
	Tokens []int32 `json:"tokens"`
	Prompt int     `json:"prompt_length"`

	// Both have a row for every token but the last.
	states   capture.States
	contexts []float32 // what the drafter gets from the donor's states
}

func (t text) senseless() bool { return t.Prompt < 1 || t.Prompt >= len(t.Tokens) }

// write returns the next wave of texts with their states and contexts, and the number of the prompt after theirs.
func (r *run) write(ctx context.Context, writer promptWriter) (texts []text, next int, err error) {
	count := min((r.Tokens-r.state.Tokens)/answerTokens+1+heldOutTexts-len(r.state.HeldOut), waveTexts)
	var requests []specdec.Request
	for next = r.state.Prompts; len(requests) < count; next++ {
		request, err := r.request(next, writer)
		switch {
		case err == nil:
			requests = append(requests, request)
		case !errors.Is(err, specdec.ErrTooLong):
			return nil, 0, fmt.Errorf("prompt %d: %w", next+1, err)
		case next > max(r.state.Prompts, len(r.Prompts))+maxSkips:
			return nil, 0, fmt.Errorf("the context of the model or the donor is too short to adapt with: %w", err)
		}
	}
	// The count within a wave is an estimate: every answer that will be fitted on gains a token a round.
	done, fitted := r.state.Tokens, max(count-(heldOutTexts-len(r.state.HeldOut)), count/2)
	texts, err = decode(ctx, r.model, requests, func() {
		done += fitted
		r.progress(done)
	})
	if err != nil {
		return nil, 0, err
	}
	return texts, next, r.addContexts(ctx, texts)
}

func (r *run) request(number int, writer promptWriter) (specdec.Request, error) {
	request := specdec.Request{TemplateVariables: chat.Dated(cmp.Or(r.Date, chat.FixedDate()))}
	if number < len(r.Prompts) {
		request.Messages = r.Prompts[number]
	} else {
		request.Messages = []specdec.Message{{Role: "user", Content: writer.prompt(number - len(r.Prompts))}}
	}
	if !r.model.Tokenizer.HasTemplate() { // A base model continues the bare text.
		var bare strings.Builder
		for _, message := range request.Messages {
			bare.WriteString(message.Content + "\n")
		}
		request = specdec.Request{Prompt: bare.String(), Raw: true}
	}
	tokens, err := r.model.PromptTokens(request)
	room := min(r.info.Context, r.donor.Target.Info().Context) - len(tokens)
	if err == nil && (len(tokens) > maxPromptTokens || room < 2) {
		err = specdec.ErrTooLong
	}
	return specdec.Request{Tokens: tokens, MaxTokens: min(answerTokens, room), Layers: r.state.Taps}, err
}

// addContexts has the donor read the texts.
func (r *run) addContexts(ctx context.Context, texts []text) error {
	read := make([]text, len(texts))
	for i, t := range texts {
		read[i].Tokens = slices.Clone(t.Tokens)
		for at, token := range t.Tokens {
			if int(token) >= r.donor.Target.Info().Vocabulary {
				read[i].Tokens[at] = 0 // The donor lacks a token that a fine-tune has added.
			}
		}
	}
	if err := addStates(ctx, r.donor.Model, r.donor.drafter.Layers, read); err != nil {
		return fmt.Errorf("the donor: %w", err)
	}
	for i := range texts {
		contexts, err := r.donorMap.Apply(read[i].states.AppendTo(nil))
		if err != nil {
			return err
		}
		texts[i].contexts = slices.Clone(contexts)
	}
	return nil
}

// addStates gives texts a model's states.
func addStates(ctx context.Context, model *specdec.Model, layers []int, texts []text) error {
	var requests []specdec.Request
	for _, t := range texts {
		requests = append(requests, specdec.Request{Tokens: t.Tokens[:len(t.Tokens)-1], PromptOnly: true, Layers: layers})
	}
	read, err := decode(ctx, model, requests, func() {})
	for i := range read {
		texts[i].states = read[i].states
	}
	return err
}

// decode runs requests together, and returns their texts.
func decode(ctx context.Context, model *specdec.Model, requests []specdec.Request, afterRound func()) ([]text, error) {
	decoder, err := specdec.NewDecoder(model, nil, specdec.Options{PrefixBytes: -1, PrefillRows: 1024})
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	generations, texts := make([]*specdec.Generation, len(requests)), make([]text, len(requests))
	for i, request := range requests {
		if generations[i], err = decoder.Start(request); err != nil {
			return nil, err
		}
	}
	for i, g := range generations {
		for !g.Done() {
			if err := decoder.Round(ctx); err != nil {
				return nil, err
			}
			afterRound()
		}
		chunk, err := g.Take()
		if err != nil {
			return nil, err
		}
		prompt := chunk.Result.PromptTokens
		texts[i] = text{Tokens: slices.Concat(prompt, chunk.Result.Tokens), Prompt: len(prompt), states: chunk.Captures}
	}
	return texts, nil
}
