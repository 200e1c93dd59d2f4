package draft

import "context"

// A Scorer is a Session that can show its drafter's whole distribution. Decoding never asks for it. An evaluation
// does, to rank the target's tokens and to measure rejection sampling.
type Scorer interface {
	// Score calls visit for each token of text after the first, which is the anchor, as far as the drafter's block
	// reaches. The logits are those with which it would guess that token if its guesses before had been right.
	// They are borrowed for the call, are indexed by the target's tokens, and are -Inf or missing for a token that
	// it cannot guess. Score changes no later proposal.
	Score(ctx context.Context, text []int32, visit func(logits []float32)) error
}
