// Package check has the refusals that drafters share.
package check

import (
	"errors"
	"fmt"
	"slices"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/known"
	"github.com/specdec/specdec/target"
)

// The errors of a session that is used wrongly.
var (
	ErrClosed  = errors.New("the drafter or its session is closed")
	ErrForeign = errors.New("the session is not from this drafter's NewSession")
)

// Request refuses one of a call's requests if it does not follow its session's committed tokens.
func Request(requests []draft.Request, i, committed int) error {
	r := requests[i]
	for _, earlier := range requests[:i] {
		if earlier.Session == r.Session {
			return errors.New("a session is in one call twice")
		}
	}
	switch {
	case r.Tree == nil:
		return errors.New("a request has no Tree to take the guesses")
	case r.Position != committed:
		return fmt.Errorf("the anchor is at position %d, but the session has %d committed tokens", r.Position, committed)
	}
	return nil
}

// Vocabulary refuses sizes that differ by more than padding, as those of two tokenizers do.
func Vocabulary(drafter, target int) error {
	if !known.SameVocabularySize(drafter, target) {
		return fmt.Errorf("its vocabulary has %d tokens and the target's %d, so their tokenizers differ", drafter, target)
	}
	return nil
}

// EmbeddingTap stands for the state before the target's first layer, among the layers that a drafter reads.
const EmbeddingTap = -1

// Captured lists the taps that are layers of the target, each once.
func Captured(taps []int) (layers []int) {
	for _, tap := range taps {
		if tap != EmbeddingTap && !slices.Contains(layers, tap) {
			layers = append(layers, tap)
		}
	}
	return layers
}

// Commit refuses tokens that the target lacks, and captures that are not theirs for the given layers.
func Commit(tokens []int32, states capture.States, t target.Info, layers []int) error {
	for _, token := range tokens {
		if token < 0 || int(token) >= t.Vocabulary {
			return fmt.Errorf("token %d is outside the vocabulary of %d", token, t.Vocabulary)
		}
	}
	for _, layer := range layers {
		fits := states.Len() == len(tokens) && states.Hidden() == t.Hidden && slices.Contains(states.Layers(), layer)
		if !fits && len(tokens) > 0 {
			return fmt.Errorf("%d tokens need captures of size %d for layers %v, but came with %d of size %d for layers %v",
				len(tokens), t.Hidden, layers, states.Len(), states.Hidden(), states.Layers())
		}
	}
	return nil
}
