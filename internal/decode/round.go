package decode

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/specdec/specdec/internal/exec"
	"github.com/specdec/specdec/target"
)

// round is the memory that rounds reuse.
type round struct {
	pass
	ended time.Time // the last round

	ctx, detachedCtx context.Context
	captureRows      []int
	chunks           []chunk
}

// Round advances the running Generations by one pass of the target. Plain decoding is a round with an empty draft.
//
// If ctx has ended, nothing changes. Any other error has ended the Generations in the pass. A round that runs out of
// memory frees some and advances nothing; it is an error only when one Generation is left and nothing more can be freed.
// An error that concerns one Generation alone is only in its Err.
func (l *Loop) Round(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	l.admit()
	l.shed()
	r := &l.round
	ctx = r.detach(ctx)
	queued := l.pipeline.adopt(&r.pass)
	if queued == nil {
		l.schedule(&r.pass)
	}
	if len(r.members) == 0 {
		return nil
	}

	start := l.Now()
	if err := l.speculate(ctx, queued == nil); err != nil {
		return l.failRound(fmt.Errorf("drafter %s: %w", l.DraftInfo.Name, err))
	}
	drafted := l.Now()
	result, err := l.verify(ctx, queued)
	if err == nil && queued == nil && !l.pipeline.busy() { // A pass that overlaps another keeps no logits.
		err = l.observe(result, drafted)
	}
	if err != nil {
		return l.failRound(err)
	}
	verified := l.Now()
	for i := range r.members {
		if m := &r.members[i]; m.err == nil {
			m.err = l.accept(m, result)
		}
	}
	accepted := l.Now()
	rollback, delivery := l.commit(r.members, result)
	end := l.Now()

	l.measure(queued != nil, verified.Sub(drafted), rollback, end.Sub(r.ended)-drafted.Sub(start))
	r.ended = end
	for i := range r.members {
		m := &r.members[i]
		if m.decodes {
			m.count(drafted.Sub(start)+delivery, accepted.Sub(drafted), rollback)
		}
		l.advance(m, end)
	}
	return nil
}

// detach lets a round that has begun run to its end, so that no state is left half changed.
// A loop passes the same context each time, so the wrapper is kept. Contexts that are no pointers may not compare.
func (r *round) detach(ctx context.Context) context.Context {
	if ctx.Done() == nil {
		return ctx
	}
	if reflect.TypeOf(ctx).Kind() != reflect.Pointer || ctx != r.ctx {
		r.ctx, r.detachedCtx = ctx, context.WithoutCancel(ctx)
	}
	return r.detachedCtx
}

// verify runs the round's pass, unless the last round has queued it, and waits for its end.
func (l *Loop) verify(ctx context.Context, result exec.Result) (_ exec.Result, err error) {
	if result == nil {
		result, err = l.executor.Start(ctx, l.round.layOut(l.DraftInfo.Layers))
	}
	if err == nil {
		err = l.runAhead(ctx, result)
	}
	if err == nil {
		err = result.Wait()
	}
	return result, err
}

func (l *Loop) failRound(err error) error {
	if l.survive(err) {
		return nil
	}
	if errors.Is(err, target.ErrOutOfMemory) {
		err = fmt.Errorf("a request of %d tokens does not fit even alone: %w", len(l.running[0].Tokens), err)
	}
	for i := range l.round.members {
		l.fail(l.round.members[i].Generation, err)
	}
	return err
}

// measure tells the pacer and the controllers what the round cost. The period is all the time since the last round but the draft's.
func (l *Loop) measure(queued bool, verifying, rollback, period time.Duration) {
	if l.executor.Warming() {
		return
	}
	overhead := rollback
	if queued {
		verifying = period // The wait for the pass was only its end.
	} else if l.couldRunAhead() {
		overhead = period - verifying // A plain round would hide this behind the next pass.
	}
	l.pacer.measure(&l.round.pass, verifying)
	l.watchLoad()
	if l.round.prefill {
		return
	}
	rows := l.round.rows
	for i := range l.round.members {
		rows += l.round.members[i].guesses
	}
	l.speculator.measure(rows, verifying, overhead)
}

func (m *member) count(drafting, verifying, rollback time.Duration) {
	s, accepted := &m.Stats, len(m.path)-1
	if s.Rounds == 0 {
		s.DraftedByRound, s.AcceptedByRound = slices.Grow(s.DraftedByRound, cap(m.Notes)), slices.Grow(s.AcceptedByRound, cap(m.Notes))
	}
	s.Rounds, s.Drafted, s.Accepted = s.Rounds+1, s.Drafted+m.guesses, s.Accepted+accepted
	s.DraftedByRound, s.AcceptedByRound = append(s.DraftedByRound, m.guesses), append(s.AcceptedByRound, accepted)
	s.Draft, s.Verify, s.Rollback = s.Draft+drafting, s.Verify+verifying, s.Rollback+rollback
}

// advance ends a member's round.
func (l *Loop) advance(m *member, now time.Time) {
	g := m.Generation
	if m.err != nil {
		l.fail(g, m.err)
		return
	}
	if m.asked && len(m.tree.Nodes) > m.forced && len(m.path) > m.forced {
		l.learn(m.unforced(), g.Tokens[m.position+1+m.forced:])
	}
	if g.Stats.Rounds > 0 {
		g.Stats.Decode = now.Sub(g.firstToken)
	}
	if m.endsText && !m.decodes {
		g.firstToken, g.Stats.FirstToken = now, now.Sub(g.Started)
	}
	if g.Finish != "" {
		l.noteCut(g)
		l.end(g, nil, true)
	} else if !m.decodes {
		l.checkpoint(g)
	}
}
