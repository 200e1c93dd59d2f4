// Package cache keeps a sequence's states, and commits or rolls back the rows of a pass.
//
// The built-in states are growing (keys and values in pages), sliding (a ring of pages) and fixed
// (convolution and recurrent state). A runtime of your own can put its own states in a Cache.
package cache

import (
	"errors"
	"fmt"
	"slices"

	"github.com/specdec/specdec/internal/paging"
)

// A Policy says how states that cannot truncate are rolled back. Both leave the same bits.
type Policy string

const (
	// Replay applies a tape of the accepted rows to a checkpoint, if every such state can. It is the default.
	Replay Policy = "replay"
	// Reset empties every state, and the committed tokens run again.
	Reset Policy = "reset"
)

// A Step is one sequence's rows in a pass. States must not keep its slices after the commit.
type Step struct {
	Tokens []int32
	// Parents has an earlier row for each row, and −1 for the first.
	Parents []int
	// Certain counts the leading rows, a chain, that the commit will keep. The rest are guesses.
	Certain int
}

// A State is something that a model remembers about a sequence. Unless it is also a Truncater or a Replayer,
// a pass changes it for good, and a rejected guess resets it.
type State interface {
	// Prepare makes room for a step that follows length committed positions.
	Prepare(length int, step Step) error
	// Reset forgets every position.
	Reset()
	Close()
}

// A Truncater is a State that stores each row apart, as keys and values are.
type Truncater interface {
	// Truncate keeps the path's rows, which followed length positions, and drops the step's other rows.
	Truncate(length int, path []int)
}

// A Replayer is a State that keeps a checkpoint through a pass and puts the guesses on a tape.
type Replayer interface {
	// Replay applies the accepted guesses to the checkpoint, counting from 0 at the step's first guess.
	Replay(guesses []int)
}

// A Cache is all the states of one sequence.
type Cache struct {
	states  []State
	policy  Policy
	factory *Factory // nil if the states are a caller's
	tokens  []int32  // committed

	step    Step // a copy of the uncommitted step
	guesses []int
	closed  bool
}

// New returns an empty cache that owns the states.
func New(policy Policy, states ...State) *Cache { return &Cache{states: states, policy: policy} }

// Len is the number of committed positions.
func (c *Cache) Len() int { return len(c.tokens) }

// Begin readies every state for a pass over the step, which must then be committed.
func (c *Cache) Begin(step Step) error {
	if err := c.checkStep(step); err != nil {
		return err
	}
	for _, state := range c.states {
		if err := state.Prepare(c.Len(), step); err != nil {
			return err
		}
	}
	// Room is made a page at a time, so that a commit need not allocate.
	c.tokens = slices.Grow(c.tokens, paging.Count(c.Len()+len(step.Tokens))*paging.Slots-c.Len())
	c.guesses = slices.Grow(c.guesses[:0], len(step.Tokens))
	c.step = Step{append(c.step.Tokens, step.Tokens...), append(c.step.Parents[:0], step.Parents...), step.Certain}
	return nil
}

// Cancel forgets a step that has begun but not run.
func (c *Cache) Cancel() { c.step.Tokens = c.step.Tokens[:0] }

func (c *Cache) checkStep(step Step) error {
	switch {
	case c.closed:
		return errors.New("the sequence is closed")
	case len(c.step.Tokens) > 0:
		return errors.New("the sequence's last pass was not committed")
	case len(step.Parents) != len(step.Tokens):
		return fmt.Errorf("a step has %d tokens but %d parents", len(step.Tokens), len(step.Parents))
	case step.Certain < 1 || step.Certain > len(step.Tokens):
		return errors.New("a sequence's rows must start with one that is no guess")
	}
	for i, parent := range step.Parents {
		if parent >= i || parent < min(i, step.Certain)-1 {
			return fmt.Errorf("a sequence's row %d has parent %d: rows form a chain, and guesses descend from its end", i, parent)
		}
	}
	return nil
}

// Commit keeps a path of the step's rows and rolls back the rest. If that takes a reset, it leaves the cache
// empty and returns all committed tokens, the path's included, for the caller to run and commit again.
func (c *Cache) Commit(path []int) (rerun []int32, err error) {
	if err := c.checkPath(path); err != nil {
		return nil, err
	}
	length, rejected := c.Len(), len(path) < len(c.step.Tokens)
	c.guesses = c.guesses[:0]
	for _, row := range path {
		c.tokens = append(c.tokens, c.step.Tokens[row])
		if row >= c.step.Certain {
			c.guesses = append(c.guesses, row-c.step.Certain)
		}
	}
	c.step.Tokens = c.step.Tokens[:0]

	if rejected && slices.ContainsFunc(c.states, c.needsReset) {
		for _, state := range c.states {
			state.Reset()
		}
		rerun, c.tokens = c.tokens, nil
		return rerun, nil
	}
	for _, state := range c.states {
		switch state := state.(type) {
		case Truncater:
			state.Truncate(length, path)
		case Replayer:
			state.Replay(c.guesses)
		}
	}
	return nil, nil
}

func (c *Cache) checkPath(path []int) error {
	if c.closed || len(c.step.Tokens) == 0 {
		return errors.New("the sequence has no pass to commit")
	}
	if len(path) < c.step.Certain {
		return fmt.Errorf("a path of %d rows leaves out some of the %d that are no guesses", len(path), c.step.Certain)
	}
	parent := -1
	for _, row := range path {
		if row < 0 || row >= len(c.step.Parents) || c.step.Parents[row] != parent {
			return fmt.Errorf("rows %v are no path from the first row through its descendants", path)
		}
		parent = row
	}
	return nil
}

func (c *Cache) needsReset(state State) bool {
	switch state.(type) {
	case Truncater:
		return false
	case Replayer:
		return c.policy == Reset
	}
	return true
}

// Close frees the states.
func (c *Cache) Close() {
	for _, state := range c.states {
		state.Close()
	}
	c.states, c.closed = nil, true
}
