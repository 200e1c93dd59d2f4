package eval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/specdec/specdec"
)

const warmUpTokens = 24

// A timer answers one prompt at a time, plainly and at every variant.
type timer struct {
	*evaluation
	runners runners // the plain one first
	warm    bool
	tracer  *replayer
}

func (e *evaluation) runLive(ctx context.Context, units []unit) (err error) {
	if len(units) == 0 {
		return nil
	}
	l := &timer{evaluation: e}
	l.runners, err = e.newRunners(ctx, append([]contender{{variants: []variant{plain}}}, e.needed(units, everyVariant)...), false)
	defer l.runners.close()
	if err != nil {
		return err
	}
	l.tracer, err = e.newReplayer(ctx, e.needed(units, e.setup.traces))
	defer l.tracer.live.close()
	for i := 0; i < len(units) && err == nil; i++ {
		err = l.runUnit(ctx, units[i])
	}
	return err
}

func (l *timer) runUnit(ctx context.Context, u unit) error {
	d, err := l.resume(u)
	if err = cmp.Or(err, l.runners.rewind(), l.tracer.live.rewind()); err != nil {
		return err
	}
	var answers []answer
	for t := l.next(d); t != nil; t = l.next(d) {
		a, err := l.timeTurn(ctx, d, t)
		if err == nil {
			err = l.tracer.complete(ctx, d, t, &a)
		}
		if err != nil {
			return fmt.Errorf("%v: %w", t.turnName, err)
		}
		d.turns, answers = append(d.turns, *t), append(answers, a)
	}
	return l.save(d, answers)
}

// warmUp keeps first allocations and a device's compilation out of the times.
func warmUp(ctx context.Context, runners runners, request specdec.Request) error {
	request.MaxTokens = min(request.MaxTokens, warmUpTokens)
	for _, r := range runners {
		if _, _, err := r.run(ctx, request); err != nil {
			return err
		}
	}
	return runners.rewind() // No drafter may remember the answer that it is about to guess.
}

// timeTurn runs the variants that a turn lacks, beside plain decoding.
func (l *timer) timeTurn(ctx context.Context, d *dialogue, t *turn) (answer, error) {
	saved, due := d.recall(t), slices.Clone(l.runners)
	if saved {
		runs := d.saved[t.Turn-1].Runs
		due = slices.DeleteFunc(due, func(r *runner) bool { return r != l.runners[0] && !runs[l.setup.indexOf(r.variant)].isGap() })
	}
	if len(due) == 1 {
		return l.newAnswer(d, t), nil // It lacks only traces.
	}
	results, pieces, err := l.runInTurn(ctx, due, t.request, d.index+t.Turn-1)
	if err != nil {
		return answer{}, err
	}
	if saved && !slices.Equal(results[0].Tokens, t.tokens) {
		return answer{}, errors.New("its saved answer is not the one that the model gives now, so it is from another build; write to another folder")
	}
	t.answered(results[0])
	a, plainTimes := l.newAnswer(d, t), newTimes(results[0].Stats)
	if !saved {
		a.Pieces, a.Plain, plainTimes = pieces, plainTimes, nil
	}
	for i, result := range results[1:] {
		v := due[i+1].variant
		if !slices.Equal(result.Tokens, t.tokens) {
			return answer{}, mismatch(v, t.tokens, result.Tokens)
		}
		r := newRounds(v, result.Stats)
		r.Times, r.Plain = newTimes(result.Stats), plainTimes
		a.Runs[l.setup.indexOf(v)] = r
	}
	return a, nil
}

// runInTurn gives each runner the request. Another starts each time, so that drift favours none.
func (l *timer) runInTurn(ctx context.Context, due runners, request specdec.Request, first int) (results []*specdec.Result, pieces []string, err error) {
	if !l.warm {
		l.warm, err = true, warmUp(ctx, l.runners, request)
	}
	results = make([]*specdec.Result, len(due))
	for n := 0; n < len(due) && err == nil; n++ {
		i := (first + n) % len(due)
		results[i], pieces, err = due[i].run(ctx, request)
	}
	return results, pieces, err
}

func mismatch(v variant, want, got []int32) error {
	i := 0
	for i < min(len(want), len(got)) && want[i] == got[i] {
		i++
	}
	return fmt.Errorf("%w: from token %d of the answer, plain decoding gives %v, and %s gives %v",
		ErrMismatch, i+1, want[i:min(i+4, len(want))], v.label(), got[i:min(i+4, len(got))])
}

func newTimes(s specdec.Stats) *times {
	return &times{s.FirstToken.Seconds(), s.Decode.Seconds(), s.Draft.Seconds(), s.Verify.Seconds(), s.Rollback.Seconds()}
}
