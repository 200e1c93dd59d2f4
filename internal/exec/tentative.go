package exec

import (
	"errors"

	"github.com/specdec/specdec/target"
)

// Tentative returns a sequence that continues another's whole history, over any number of passes, and leaves that
// history as it is. A drafter runs its guesses there, and closes it to drop them all.
func Tentative(history target.Sequence, length int) (target.Sequence, error) {
	forker, ok := history.(target.Forker)
	if !ok {
		return nil, errors.New("the model's sequences must implement target.Forker")
	}
	fork, err := forker.Fork(length)
	if fork == nil && err == nil {
		err = errors.New("the model's sequence did not fork at its own end")
	}
	return fork, err
}
