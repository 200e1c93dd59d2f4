package decode

import (
	"context"
	"errors"
	"slices"

	"github.com/specdec/specdec/internal/exec"
	"github.com/specdec/specdec/internal/paging"
)

// A pipeline keeps a device busy while nobody drafts. A round then queues the next one's pass, on tokens that the
// host has not yet seen, before it waits for its own. Nothing else in the Loop is ahead of the host.
type pipeline struct {
	next   pass
	queued exec.Result // of next, if that has members
}

// busy reports whether a pass is queued.
func (p *pipeline) busy() bool { return len(p.next.members) > 0 }

// adopt makes the queued pass a round's own, and returns nil if there is none. Nobody can join it.
func (p *pipeline) adopt(current *pass) exec.Result {
	if !p.busy() {
		return nil
	}
	*current, p.next = p.next, *current
	p.next.reset()
	return p.queued
}

// couldRunAhead reports whether the host needs nothing but tokens and their scores from a plain round.
func (l *Loop) couldRunAhead() bool {
	return l.traits.Pipelines && !slices.ContainsFunc(l.running, func(g *Generation) bool {
		return len(g.Layers) > 0 || !g.draw(0).Pipelinable()
	})
}

// steady reports whether the next round will be this one again, a position later, unless an answer ends.
func (l *Loop) steady() bool {
	r := &l.round
	if r.prefill || len(r.members) != len(l.running) || len(r.members) != len(r.batch.Rows) || l.speculator.asked() {
		return false
	}
	return l.couldRunAhead() && !l.wantsForcedGuesses() && !slices.ContainsFunc(l.running, func(g *Generation) bool {
		mayDraft := g.state.Session != nil && (!g.controlled() || !l.speculator.resting())
		return mayDraft || len(g.Tokens)+1 >= g.limit
	})
}

// wantsForcedGuesses reports whether a grammar's forced text, which a queued pass cannot take, matters more than
// running ahead. It gains its own request a few times what running ahead gains each.
func (l *Loop) wantsForcedGuesses() bool {
	const worth = 4
	guided := 0
	for _, g := range l.running {
		if g.Matcher == nil || g.off() || g.Matcher.Free() {
			continue
		}
		if !g.controlled() { // Fixed sizes promise counts that repeat.
			return true
		}
		guided++
	}
	return worth*guided >= len(l.running)
}

// runAhead commits each member's one row, which is certain, and queues the row after it, if the round is steady.
func (l *Loop) runAhead(ctx context.Context, result exec.Result) (err error) {
	if !l.steady() {
		return nil
	}
	members, p := l.round.members, &l.pipeline
	l.commit(members, result)
	if slices.ContainsFunc(members, func(m member) bool { return m.err != nil }) {
		return nil
	}
	for i := range members {
		p.next.join(members[i].Generation, 1, true)
	}
	if !l.reserve(&p.next) {
		p.next.reset() // The next round will make room.
		return nil
	}
	batch := p.next.layOut(l.DraftInfo.Layers)
	batch.After = result
	p.queued, err = l.executor.Start(ctx, batch)
	if errors.Is(err, paging.ErrNoRoom) {
		p.next.reset()
		return nil
	}
	return err
}

// leavePipeline takes a Generation out of the queued pass. If its state is to be kept, its row there is committed,
// since that cannot be taken back from a recurrent state. It reports whether the state can still be kept.
func (l *Loop) leavePipeline(g *Generation, keep bool) bool {
	next := &l.pipeline.next
	i := slices.IndexFunc(next.members, func(m member) bool { return m.Generation == g })
	if i < 0 {
		return keep
	}
	if keep {
		l.commit(next.members[i:i+1], l.pipeline.queued)
		keep = next.members[i].err == nil
	}
	next.members, next.rows = slices.Delete(next.members, i, i+1), next.rows-1
	return keep
}
