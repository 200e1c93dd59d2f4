// Package check has the refusals that drafters share.
package check

import (
	"errors"
	"fmt"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/known"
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
