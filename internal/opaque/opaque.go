// Package opaque lets a public type carry a private value from one of this module's packages to another.
//
// The public type embeds a [Box] under an unexported alias, so that neither the value nor its type shows in the API.
package opaque

import "unsafe"

// A Box holds a value that only [Open] can reach.
type Box[T any] struct{ value T }

func (b *Box[T]) open() *T { return &b.value }

// A Holder is a pointer to a struct that embeds a Box.
type Holder[T any] interface{ open() *T }

// Open returns the value inside a holder.
func Open[T any](holder Holder[T]) *T { return holder.open() }

// OpenValue is Open for a struct that is passed by value, and has no field but its Box. A call through an
// interface would move it to the heap.
func OpenValue[T, S any, P interface {
	*S
	Holder[T]
}](holder P) *T {
	return (*T)(unsafe.Pointer(holder))
}

// New returns a new holder with the value inside.
func New[S, T any, P interface {
	*S
	Holder[T]
}](value T) P {
	holder := P(new(S))
	*holder.open() = value
	return holder
}
