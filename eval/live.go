package eval

import (
	"context"
	"fmt"
	"slices"

	"github.com/specdec/specdec"
)

const warmUpTokens = 24

// runLive answers one prompt at a time, plainly and at every variant.
func (e *evaluation) runLive(ctx context.Context, units []unit) error {
	if len(units) == 0 {
		return nil
	}
	runners, err := e.newRunners(ctx, append([]contender{{variants: []variant{plain}}}, e.contenders...))
	defer runners.close()
	if err != nil {
		return err
	}
	warm := false
	for _, u := range units {
		d := e.begin(u)
		if err := runners.rewind(); err != nil {
			return err
		}
		var answers []answer
		for t := e.next(d); t != nil; t = e.next(d) {
			if !warm {
				if err := warmUp(ctx, runners, t.request); err != nil {
					return err
				}
				warm = true
			}
			a, err := timeTurn(ctx, runners, d, t)
			if err != nil {
				return fmt.Errorf("%v: %w", t.turnName, err)
			}
			d.turns, answers = append(d.turns, *t), append(answers, a)
		}
		if err := e.save(d, answers); err != nil {
			return err
		}
	}
	return nil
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

// timeTurn takes the first runner as plain. Another starts each time, so that drift favours none.
func timeTurn(ctx context.Context, runners runners, d *dialogue, t *turn) (answer, error) {
	results := make([]*specdec.Result, len(runners))
	var pieces []string
	for n := range runners {
		i := (n + d.index + t.Turn - 1) % len(runners)
		var err error
		if results[i], pieces, err = runners[i].run(ctx, t.request); err != nil {
			return answer{}, err
		}
	}
	t.answered(results[0])
	a := newAnswer(d, t)
	a.Pieces, a.Plain = pieces, newTimes(results[0].Stats)
	for i, result := range results[1:] {
		v := runners[i+1].variant
		if !slices.Equal(result.Tokens, t.tokens) {
			return answer{}, mismatch(v, t.tokens, result.Tokens)
		}
		a.Runs = append(a.Runs, newRounds(v, result.Stats))
		a.Runs[i].Times = newTimes(result.Stats)
	}
	return a, nil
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
