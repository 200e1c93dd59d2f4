package decode

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/exec"
	"github.com/specdec/specdec/target"
)

// accept is the one rule at every temperature: choose the target's token, and go on while a guess equals it.
// It adds the accepted guesses to the member's path.
func (l *Loop) accept(m *member, result exec.Result) error {
	err := l.scorePrompt(m, result)
	if err != nil || !m.endsText {
		return err
	}
	if m.PromptOnly {
		m.Finish = FinishLength
		return nil
	}
	verified := draft.Tree{Nodes: m.tree.Nodes[:m.guesses]}
	for node := draft.Anchor; ; {
		token, err := l.choose(m, result, m.anchorLogits+node-draft.Anchor)
		if err == nil {
			err = m.emit(token)
		}
		if err != nil {
			return err
		}
		child, guessed := verified.Child(node, token)
		if !guessed || m.Finish != "" {
			return nil
		}
		m.Notes[len(m.Notes)-1].Guessed = true
		node, m.path = child, append(m.path, m.certain+child)
	}
}

// choose returns the token at an index of the pass's logits, and notes its log-probability if that is wanted.
func (l *Loop) choose(m *member, result exec.Result, index int) (int32, error) {
	token, err := result.Token(index)
	if err == nil && m.WantLogprobs {
		m.Logprobs, err = appendLogprob(m.Logprobs, result, index, token, m.TopLogprobs)
	}
	return token, err
}

// scorePrompt notes the log-probabilities of a prompt's tokens.
func (l *Loop) scorePrompt(m *member, result exec.Result) (err error) {
	index := m.firstLogits
	for row := 0; row < m.certain && err == nil; row++ {
		if m.scoresPrompt(row) {
			m.PromptLogprobs, err = appendLogprob(m.PromptLogprobs, result, index, m.Tokens[m.position+row+1], m.TopLogprobs)
			index++
		}
	}
	return err
}

// A Logprob has the members of specdec.Logprob.
type Logprob struct {
	ID    int32
	Value float64
	Top   []Logprob
}

func appendLogprob(dst []Logprob, result exec.Result, index int, token int32, alternatives int) ([]Logprob, error) {
	score, err := result.Score(index, token, alternatives)
	if err != nil {
		return dst, err
	}
	logprob := Logprob{ID: token, Value: score.Logprob(score.Logit)}
	for _, candidate := range score.Top {
		logprob.Top = append(logprob.Top, Logprob{ID: candidate.ID, Value: score.Logprob(candidate.Logit)})
	}
	return append(dst, logprob), nil
}

// commit adds each member's path to its history and drops its other rows, unless that is done already.
// Nothing else changes a Generation's state. It returns how long the rollback and the delivery of captures took.
func (l *Loop) commit(members []member, result exec.Result) (rollback, delivery time.Duration) {
	start := l.Now()
	for i := range members {
		if m := &members[i]; m.err == nil && !m.settled {
			m.err = m.state.Sequence.Commit(m.path)
		}
	}
	rolledBack := l.Now()
	for i := range members {
		if m := &members[i]; m.err == nil && !m.settled {
			m.err = l.deliverCaptures(m, result)
			m.committed, m.settled = m.position+len(m.path), true
			m.reported = max(m.reported, m.committed)
		}
	}
	return rolledBack.Sub(start), l.Now().Sub(rolledBack)
}

// deliverCaptures hands the path's tokens and captures to the drafter, and to the caller if asked.
func (l *Loop) deliverCaptures(m *member, result exec.Result) error {
	rows := l.round.captureRows[:0]
	for _, row := range m.path {
		rows = append(rows, m.firstRow+row)
	}
	l.round.captureRows = rows

	known := min(max(m.reported-m.position, 0), len(rows))
	states, err := result.Captures().Select(rows[known:], m.Layers)
	if err != nil {
		return err
	}
	m.Captured = states.AppendTo(m.Captured)
	if m.state.Session != nil {
		states, err = result.Captures().Select(rows, l.DraftInfo.Layers)
		if err != nil {
			return fmt.Errorf("the target did not capture what the drafter needs: %w", err)
		}
		err = m.state.Session.Commit(m.Tokens[m.position:][:len(rows)], states)
	}
	if errors.Is(err, target.ErrOutOfMemory) { // The answer needs no drafter.
		m.dropSession()
		l.evictHalf()
		err = nil
	}
	return cmp.Or(result.CapturesErr(), err)
}
