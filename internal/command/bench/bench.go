// Package bench times a model's passes beside the memory bandwidth that bounds them.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/exec"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/target"
)

// Limits of the options.
const (
	MaxRows    = 512
	MaxPrefill = 65536
	MaxRuns    = 1000
)

// Options say what to time.
type Options struct {
	Rows    []int // of each pass
	Context int   // positions before the passes
	Prefill int   // tokens of a prompt; 0 for none
	Runs    int
	// Rollback is the model's policy. If its states cannot simply rewind, rejecting half of the widest pass is timed too.
	Rollback cache.Policy
	Drafter  draft.Drafter // optional
	// Tree is the rows of the drafter's trees, or 0 for its longest chain. With Round, whole rounds are timed too.
	Tree  int
	Round bool
}

// Check refuses options that no model could run.
func (o Options) Check() error {
	switch {
	case len(o.Rows) == 0 || slices.Min(o.Rows) < 1 || slices.Max(o.Rows) > MaxRows:
		return fmt.Errorf("rows must be a list of numbers from 1 to %d, such as 1,16", MaxRows)
	case o.Tree < 0 || o.Tree == 1 || o.Tree > MaxRows:
		return fmt.Errorf("tree must be 0, or from 2 to %d rows", MaxRows)
	case o.Context < 0:
		return errors.New("context must not be negative")
	case o.Prefill < 0 || o.Prefill > MaxPrefill:
		return fmt.Errorf("prefill must be from 0 to %d tokens", MaxPrefill)
	case o.Runs < 1 || o.Runs > MaxRuns:
		return fmt.Errorf("runs must be from 1 to %d", MaxRuns)
	}
	return nil
}

// fits refuses a run that would leave the model's context. Every pass adds to its sequence.
func (o Options) fits(info target.Info) error {
	if o.Context == 0 && o.Drafter != nil && o.Drafter.Info().ReadsTarget {
		return errors.New("this drafter guesses from the model's own history, so the context must be at least 1")
	}
	growth := (o.Runs + 1) * (slices.Max(o.Rows) + 2)
	if o.Round {
		growth = max(growth, (o.Runs+1+warmRounds)*roundTokens+MaxRows)
	}
	if o.Context > info.Context-growth || o.Prefill > info.Context {
		return fmt.Errorf("the model holds %d positions and these runs add up to %d: lower the context, rows, runs or prefill",
			info.Context, max(growth, o.Prefill))
	}
	return nil
}

// A timer runs an operation once and says how long it took, without what it did to get ready.
type timer func() (time.Duration, error)

// A bench is the measurements of one Run.
type bench struct {
	Options
	ctx      context.Context
	model    target.Target
	device   backend.Backend
	executor exec.Executor

	history      target.Sequence // of Context positions, for forking
	measurements []measurement
	cleanups     []func()
}

// A measurement is a timer and the place for its median, in milliseconds.
type measurement struct {
	timer  timer
	median *float64
}

// Run times a built-in model. Every figure is a median, and the runs of all figures take turns,
// so that a change in the machine's speed falls on them alike.
func Run(ctx context.Context, name string, model target.Target, options Options) (*Report, error) {
	parts, ok := nn.PartsOf(model)
	if !ok {
		return nil, errors.New("only built-in models can be timed")
	}
	if err := options.Check(); err != nil {
		return nil, err
	}
	if err := options.fits(model.Info()); err != nil {
		return nil, err
	}
	b := &bench{Options: options, ctx: ctx, model: model, device: parts.Device}
	defer b.close()
	b.executor = exec.New(model)
	b.cleanups = append(b.cleanups, b.executor.Close)
	report := &Report{
		Model: name, Device: parts.Device.Name(), Context: options.Context, Runs: options.Runs,
		WeightBytes: parts.WeightBytes, RowBytes: parts.WeightBytes - parts.IdleBytes,
	}
	var readMS float64
	read, bytes, err := b.readTimer(report.RowBytes)
	if err = b.add(&readMS, read, err); err != nil {
		return nil, err
	}
	if err := b.plan(report); err != nil {
		return nil, err
	}
	if err := b.interleave(); err != nil {
		return nil, err
	}
	report.ReadGBPS = gbps(bytes, readMS)
	report.derive()
	return report, nil
}

// plan adds a measurement for each figure that the options ask for.
func (b *bench) plan(r *Report) (err error) {
	if b.history, err = b.model.NewSequence(); err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, b.history.Close)
	if err := nn.InventHistory(b.history, b.Context); err != nil {
		return err
	}
	r.Passes = make([]Timing, len(b.Rows))
	for i, rows := range b.Rows {
		r.Passes[i].Rows = rows
		if err := b.addOnFork(&r.Passes[i].MS, rows, (*runner).timePass); err != nil {
			return err
		}
	}
	if b.Prefill > 0 {
		r.Prefill = &Timing{Rows: b.Prefill}
		b.measurements = append(b.measurements, measurement{b.timePrefill, &r.Prefill.MS})
	}
	if slices.ContainsFunc(b.model.Info().Footprints, costsToRollBack) && slices.Max(b.Rows) > 1 {
		r.Rollback = &Rollback{Policy: cmp.Or(b.Rollback, cache.Replay), Timing: Timing{Rows: slices.Max(b.Rows)}}
		if err := b.addOnFork(&r.Rollback.MS, r.Rollback.Rows, (*runner).timeRollback); err != nil {
			return err
		}
	}
	if b.Drafter == nil {
		return nil
	}
	r.Draft = &Timing{Rows: b.roundRows()}
	propose, err := b.draftTimer()
	if err = b.add(&r.Draft.MS, propose, err); err != nil || !b.Round {
		return err
	}
	r.Round = &Timing{Rows: b.roundRows()}
	round, err := b.roundTimer()
	return b.add(&r.Round.MS, round, err)
}

// costsToRollBack reports whether a state has to replay or reset. Shared pages, even a window's, only drop their last rows.
func costsToRollBack(f cache.Footprint) bool { return !f.Shared }

func (b *bench) add(median *float64, t timer, err error) error {
	if err == nil {
		b.measurements = append(b.measurements, measurement{t, median})
	}
	return err
}

// interleave runs every timer in turn. The first turn only warms up.
func (b *bench) interleave() error {
	times := make([][]time.Duration, len(b.measurements))
	for range 1 + b.Runs {
		for i, m := range b.measurements {
			took, err := m.timer()
			if err = errors.Join(err, b.ctx.Err()); err != nil {
				return err
			}
			times[i] = append(times[i], took)
		}
	}
	for i, m := range b.measurements {
		*m.median = float64(median(times[i][1:])) / float64(time.Millisecond)
	}
	return nil
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return (times[(len(times)-1)/2] + times[len(times)/2]) / 2
}

// timed includes what the operation left queued on the device, and nothing queued before it.
func (b *bench) timed(operation func() error) (time.Duration, error) {
	if err := b.device.Sync(); err != nil {
		return 0, err
	}
	start := time.Now()
	err := errors.Join(operation(), b.device.Sync())
	return max(time.Since(start), time.Nanosecond), err // a coarse clock must not make a rate infinite
}

func (b *bench) close() {
	for _, cleanup := range b.cleanups {
		cleanup()
	}
}
