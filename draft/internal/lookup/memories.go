package lookup

import (
	"slices"

	"github.com/specdec/specdec/draft"
)

// keptSalts is how many salts keep their memory while none of their requests runs.
const keptSalts = 8

// Memories keeps a T for each salt, and forgets those that were used longest ago. The zero T knows nothing.
type Memories[T any, P interface {
	*T
	CopyFrom(*T)
}] struct {
	all []*salted[T] // in the order of their last use
}

type salted[T any] struct {
	salt   string
	users  int
	memory *T
}

func (m *Memories[T, P]) find(salt string) int {
	return slices.IndexFunc(m.all, func(s *salted[T]) bool { return s.salt == salt })
}

// Acquire returns the memory of a scope, which is kept at least until it is released.
func (m *Memories[T, P]) Acquire(scope draft.Scope) *T {
	i := m.find(scope.Salt)
	if i < 0 {
		fresh := &salted[T]{salt: scope.Salt, memory: new(T)}
		if source := m.find(scope.CopyOf); scope.CopyOf != "" && source >= 0 {
			P(fresh.memory).CopyFrom(m.all[source].memory)
		}
		i, m.all = len(m.all), append(m.all, fresh)
	}
	m.all[i].users++
	return m.touch(i).memory
}

// Release gives back what Acquire returned. It ignores any other memory, and nil.
func (m *Memories[T, P]) Release(memory *T) {
	if i := slices.IndexFunc(m.all, func(s *salted[T]) bool { return s.memory == memory }); i >= 0 {
		m.all[i].users--
		m.touch(i)
	}
}

// touch marks a salt as the last used, and forgets the idle ones that are not among the last few.
func (m *Memories[T, P]) touch(i int) *salted[T] {
	used := m.all[i]
	m.all = append(slices.Delete(m.all, i, i+1), used)
	for old := len(m.all) - keptSalts - 1; old >= 0; old-- {
		if m.all[old].users == 0 {
			m.all = slices.Delete(m.all, old, old+1)
		}
	}
	return used
}
