package bench

import (
	"errors"
	"time"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/internal/exec"
	"github.com/specdec/specdec/target"
)

// A runner makes passes on one sequence.
type runner struct {
	*bench
	sequence target.Sequence
	length   int
}

// addOnFork measures passes of some rows on a sequence of their own, which starts at the context.
func (b *bench) addOnFork(median *float64, rows int, measure func(*runner, int) (time.Duration, error)) error {
	sequence, err := b.history.(target.Forker).Fork(b.Context)
	if err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, sequence.Close)
	r := &runner{b, sequence, b.Context}
	return b.add(median, func() (time.Duration, error) { return measure(r, rows) }, nil)
}

// token differs from one position to the next, as the experts that it chooses then do.
func (b *bench) token(position int) int32 {
	const stride = 7919
	return int32(int64(position) * stride % int64(b.model.Info().Vocabulary))
}

// forward times a chain of rows, of which all after the first certain ones are guesses.
// The last certain row and every guess get logits.
func (r *runner) forward(rows, certain int) (time.Duration, error) {
	var pass target.Pass
	for i := range rows {
		position := r.length + i
		pass.Rows = append(pass.Rows, target.Row{
			Sequence: r.sequence, Token: r.token(position), Position: position, Parent: i - 1, Guess: i >= certain,
		})
		if i >= certain-1 {
			pass.Logits = append(pass.Logits, i)
		}
	}
	// As in a Decoder, a GPU keeps the logits and gives their tokens.
	batch := exec.Batch{Pass: pass, Draws: make([]exec.Draw, len(pass.Logits))}
	return r.timed(func() error {
		result, err := r.executor.Start(r.ctx, batch)
		if err != nil {
			return err
		}
		return result.Wait()
	})
}

func (r *runner) commit(rows int) (time.Duration, error) {
	path := make([]int, rows)
	for i := range path {
		path[i] = i
	}
	r.length += rows
	return r.timed(func() error { return r.sequence.Commit(path) })
}

func (r *runner) timePass(rows int) (time.Duration, error) {
	took, err := r.forward(rows, 1)
	if err != nil {
		return 0, err
	}
	kept := 1 // stays near the context
	if r.Rollback == cache.Reset {
		kept = rows // or the next pass would pay for a reset
	}
	_, err = r.commit(kept)
	return took, err
}

func (r *runner) timeRollback(rows int) (time.Duration, error) {
	if _, err := r.forward(rows, 1); err != nil {
		return 0, err
	}
	took, err := r.commit(rows / 2)
	if err != nil || r.Rollback != cache.Reset {
		return took, err
	}
	// After a reset, the committed tokens run again at the start of the next pass.
	next, err := r.timePass(1)
	if err != nil {
		return 0, err
	}
	usual, err := r.timePass(1)
	return took + max(next-usual, 0), err
}

// timePrefill runs a prompt on an empty sequence.
func (b *bench) timePrefill() (time.Duration, error) {
	sequence, err := b.model.NewSequence()
	if err != nil {
		return 0, err
	}
	defer sequence.Close()
	chunk := MaxRows
	if most := b.model.Info().MaxRows; most > 0 {
		chunk = most
	}
	var total time.Duration
	for r := (runner{b, sequence, 0}); r.length < b.Prefill; {
		rows := min(b.Prefill-r.length, chunk)
		took, err := r.forward(rows, rows)
		if err == nil {
			_, err = r.commit(rows)
		}
		if err = errors.Join(err, b.ctx.Err()); err != nil {
			return 0, err
		}
		total += took
	}
	return total, nil
}
