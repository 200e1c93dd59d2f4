package specdec

import (
	"slices"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/decode"
)

// A Generation is one request in a Decoder.
type Generation struct {
	loop *decode.Loop
	run  *decode.Generation
	// Take has given out this much of the answer.
	takenTokens, takenText int
}

// Done reports whether the answer has ended or failed. The Decoder has then let go of it.
func (g *Generation) Done() bool { return g.run.Done }

// Take returns what the answer has gained since the last call, and the error that ended it, if one has.
func (g *Generation) Take() (Chunk, error) {
	var chunk Chunk
	run := g.run
	if notes := run.Notes[g.takenTokens:]; len(notes) > 0 {
		start := g.takenText
		chunk.Text = string(run.Text()[start:notes[len(notes)-1].TextEnd])
		chunk.Tokens = make([]Token, len(notes))
		for i, note := range notes {
			chunk.Tokens[i] = Token{ID: run.Answer()[g.takenTokens], Text: chunk.Text[g.takenText-start : note.TextEnd-start], Guessed: note.Guessed}
			if run.WantLogprobs {
				chunk.Tokens[i].Logprob = &logprobs(run.Logprobs[g.takenTokens:][:1])[0]
			}
			g.takenTokens, g.takenText = g.takenTokens+1, note.TextEnd
		}
	}
	if len(run.Captured) > 0 {
		// The values came whole from captures of these layers, so they fit.
		chunk.Captures, _ = capture.New(run.Layers, g.loop.Info.Hidden, run.Captured)
		run.Captured = nil
	}
	if run.Done && run.Err == nil {
		chunk.Result = &Result{
			Text: string(run.Text()), Tokens: run.Answer(), PromptTokens: slices.Clip(run.Tokens[:len(run.Prompt)]),
			FinishReason: FinishReason(run.Finish), Stop: run.StoppedAt(), Stats: Stats(run.Stats),
			Logprobs: logprobs(run.Logprobs), PromptLogprobs: logprobs(run.PromptLogprobs),
		}
	}
	return chunk, run.Err
}

func logprobs(from []decode.Logprob) []Logprob {
	to := slices.Grow([]Logprob(nil), len(from))
	for _, l := range from {
		to = append(to, Logprob{ID: l.ID, Value: l.Value, Top: logprobs(l.Top)})
	}
	return to
}

// Close abandons an answer that is not done, and frees its state.
func (g *Generation) Close() { g.loop.Abandon(g.run, ErrClosed) }
