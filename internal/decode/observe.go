package decode

import (
	"fmt"
	"slices"
	"time"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/exec"
)

// observeBudget is the share of a plain pass's time that may go to a drafter that the controller rests.
const observeBudget = 0.01

// An observer keeps the ranking of rounds without guesses within its budget.
type observer struct {
	owed time.Duration // spent and not yet earned by passes
}

// observe shows the sessions that want them the best tokens of their rows, in a pass that began at start.
// Its time counts as the pass's, since both grow with the rows.
func (l *Loop) observe(result exec.Result, start time.Time) error {
	members := l.round.members
	if l.DraftInfo.Ranks == 0 || !slices.ContainsFunc(members, member.observes) {
		return nil
	}
	// Fixed sizes promise counts that repeat, so the clock must not decide what their drafter learns.
	needed := slices.ContainsFunc(members, func(m member) bool { return m.observes() && (m.guesses > 0 || !m.controlled()) })
	o, verified := &l.observer, l.Now()
	o.owed = max(0, o.owed-time.Duration(observeBudget*float64(verified.Sub(start))))
	if o.owed > 0 && !needed {
		return nil
	}
	ranking, err := result.TopK(l.DraftInfo.Ranks, l.Info.Vocabulary)
	if err != nil {
		return fmt.Errorf("ranking the logits for drafter %s: %w", l.DraftInfo.Name, err)
	}
	for i := range members {
		m := &members[i]
		if session, ok := m.state.Session.(draft.Observer); ok && m.observes() {
			first, end := m.anchorLogits*ranking.Width, (m.anchorLogits+1+m.guesses)*ranking.Width
			session.Observe(draft.Ranked{
				Text: m.Tokens, Guesses: m.tree.Nodes[:m.guesses],
				Tokens: ranking.Tokens[first:end], LogProbs: ranking.LogProbs[first:end], Width: ranking.Width,
			})
		}
	}
	if !needed {
		o.owed = l.Now().Sub(verified)
	}
	return nil
}

// observes reports whether the member has a session, and the logits of an anchor that is not yet committed.
func (m member) observes() bool {
	return m.state.Session != nil && m.endsText && !m.settled && m.err == nil
}
