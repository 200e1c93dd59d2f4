package nn

import (
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/target"
)

// StatesOf returns the specs and buffers of a sequence's states, and whether a reset has just emptied them.
func StatesOf(t target.Target, s target.Sequence) (specs []backend.StateSpec, buffers [][]backend.Buffer, wasReset bool, err error) {
	m, own := t.(interface{ model() *Model }).model(), s.(*sequence)
	wasReset = own.rerun != nil
	err = m.catchUp([]target.Row{{Sequence: s}})
	var span backend.Span
	m.describe(&span, own.cache)
	return m.loader.Specs(), span.States, wasReset, err
}
