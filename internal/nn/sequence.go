package nn

import (
	"fmt"
	"slices"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/target"
)

// A sequence is a built-in model's target.Sequence and target.Forker.
type sequence struct {
	model *Inner
	cache *cache.Cache
	// rerun has the committed tokens after a reset. They wait for the next pass, because running them at
	// once would overwrite the borrowed output of the last.
	rerun []int32
	seen  int // the last check of rows that had it
}

func (s *sequence) Commit(path []int) error {
	rerun, err := s.cache.Commit(path)
	if err != nil {
		return err
	}
	s.rerun = rerun
	return nil
}

func (s *sequence) Close() { s.cache.Close() }

func (s *sequence) Bytes() int { return s.model.caches.Bytes(s.cache) }

func (s *sequence) Fork(n int) (target.Sequence, error) {
	fork, err := s.model.caches.Fork(s.cache, n)
	if fork == nil {
		return nil, err
	}
	return &sequence{model: s.model, cache: fork}, nil
}

// checkRows refuses rows that do not continue their sequences. Their caches check the shape of each tree.
func (m *Inner) checkRows(rows []target.Row) error {
	m.checks++
	for i, row := range rows {
		s, ok := row.Sequence.(*sequence)
		if !ok || s.model != m {
			return fmt.Errorf("row %d: its sequence is not from this model's NewSequence", i)
		}
		position := s.cache.Len() + len(s.rerun)
		switch first := i == 0 || rows[i-1].Sequence != row.Sequence; {
		case first != (row.Parent == target.NoParent):
			return fmt.Errorf("row %d: a sequence's rows must be adjacent, and only the first has no parent", i)
		case first && s.seen == m.checks:
			return fmt.Errorf("row %d: its sequence is in the pass twice", i)
		case first:
			s.seen = m.checks
		case row.Parent < 0 || row.Parent >= i || rows[row.Parent].Sequence != row.Sequence:
			return fmt.Errorf("row %d: parent %d is no earlier row of its sequence", i, row.Parent)
		case rows[i-1].Guess && !row.Guess:
			return fmt.Errorf("row %d: it follows a guess, so it must be a guess", i)
		default:
			position = rows[row.Parent].Position + 1
		}
		if row.Position != position {
			return fmt.Errorf("row %d: its position is %d, but its history puts it at %d", i, row.Position, position)
		}
		if err := m.checkToken(row.Token, position); err != nil {
			return fmt.Errorf("row %d: %w", i, err)
		}
	}
	return nil
}

// catchUp runs the committed tokens of the rows' sequences that were reset.
func (m *Inner) catchUp(rows []target.Row) error {
	for _, row := range rows {
		if s := row.Sequence.(*sequence); s.rerun != nil {
			before := s.cache.Len()
			if err := m.prefill(s, s.rerun, nil, nil); err != nil {
				s.rerun = s.rerun[s.cache.Len()-before:]
				return err
			}
			s.rerun = nil
		}
	}
	return nil
}

// begin prepares the inputs, and each sequence's states and span. If it fails, no sequence has begun.
func (m *Inner) begin(rows []target.Row) error {
	if m.closed {
		return errClosed
	}
	if _, err := m.inputs.Prepare(rows); err != nil {
		return err
	}
	m.spans = m.spans[:0]
	for first := 0; first < len(rows); first += len(m.step.Tokens) {
		m.readStep(rows, first)
		c := rows[first].Sequence.(*sequence).cache
		if err := c.Begin(m.step); err != nil {
			for _, begun := range m.spans {
				rows[begun.First].Sequence.(*sequence).cache.Cancel()
			}
			return err
		}
		m.spans = slices.Grow(m.spans, 1)[:len(m.spans)+1] // keeps the old span's slices
		span := &m.spans[len(m.spans)-1]
		span.First = first
		m.describe(span, c)
	}
	return nil
}

func (m *Inner) describe(span *backend.Span, c *cache.Cache) {
	m.caches.Describe(span, c) //nolint:staticcheck // It is deprecated only for other modules.
}

// readStep puts the rows of the sequence that starts at first in m.step.
func (m *Inner) readStep(rows []target.Row, first int) {
	m.step = cache.Step{Tokens: m.step.Tokens[:0], Parents: m.step.Parents[:0]}
	for _, row := range rows[first:] {
		if row.Sequence != rows[first].Sequence {
			return
		}
		m.step.Tokens = append(m.step.Tokens, row.Token)
		m.step.Parents = append(m.step.Parents, max(row.Parent-first, target.NoParent))
		if !row.Guess {
			m.step.Certain++
		}
	}
}
