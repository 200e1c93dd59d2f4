package eval

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/specdec/specdec/draft"
)

// How a drafter that remembers earlier requests begins each prompt. Either way no prompt depends on another, so
// shards and resumed runs give the counts of a whole one.
const (
	startCold = "cold" // with no memory
	startWarm = "warm" // with a copy of what the warm-up left
)

// learns reports whether a drafter's guesses depend on more than a record holds.
func learns(drafter draft.Drafter) bool {
	return drafter != nil && (drafter.Info().Ranks > 0 || drafter.Info().Remembers)
}

// planWarmUp adds the warm-up to the setup, which must have its variants.
func (e *evaluation) planWarmUp(ctx context.Context, suites []Suite) (err error) {
	if len(suites) == 0 {
		return nil
	}
	if !slices.ContainsFunc(e.setup.Variants, func(v variant) bool { return v.Start != "" }) {
		return invalid("a warm-up is for drafters that remember earlier requests, such as recycle, and there is none")
	}
	job := e.Job
	job.Suites, job.Samples, job.Shard = suites, 1, Shard{}
	if e.warmUp, err = newPlan(ctx, e.model, job); err != nil {
		return fmt.Errorf("the warm-up: %w", err)
	}
	e.setup.WarmUp = e.warmUp.describeSuites()
	e.setup.Rehearsed = sharedPrompts(suites, e.Suites)
	return nil
}

// sharedPrompts counts the prompts of b whose first turn is also one of a's.
func sharedPrompts(a, b []Suite) (n int) {
	known := map[string]bool{}
	for _, suite := range a {
		for _, p := range suite.Prompts {
			known[p.Turns[0]] = true
		}
	}
	for _, suite := range b {
		for _, p := range suite.Prompts {
			if known[p.Turns[0]] {
				n++
			}
		}
	}
	return n
}

// A memory is a salt under which a drafter has seen nothing else. An open session keeps it from being forgotten.
type memory struct {
	salt    string
	session draft.Session
}

// newMemory starts as a copy of another, which may be zero. It is zero itself for a drafter that remembers nothing.
func newMemory(drafter draft.Drafter, from memory) (memory, error) {
	if drafter == nil || !drafter.Info().Remembers {
		return memory{}, nil
	}
	session, err := drafter.NewSession()
	if err != nil {
		return memory{}, err
	}
	if err := drafter.Info().CheckSession(session); err != nil {
		session.Close()
		return memory{}, err
	}
	m := memory{rand.Text(), session}
	session.(draft.Scoped).Begin(draft.Scope{Salt: m.salt, CopyOf: from.salt})
	return m, nil
}

func (m memory) close() {
	if m.session != nil {
		m.session.(draft.Scoped).End()
		m.session.Close()
	}
}

// rewind gives the runner the memory with which every prompt begins.
func (r *runner) rewind() (err error) {
	r.current.close()
	r.current, err = newMemory(r.drafter, r.warm)
	return err
}

// warm lets a runner answer the warm-up's prompts in order, and keeps what its drafter has learned.
func (e *evaluation) warm(ctx context.Context, r *runner) error {
	e.warmUp.Date = e.Date
	units := slices.DeleteFunc(e.warmUp.setup.units(), func(u unit) bool { return e.warmUp.setup.Suites[u.suite].Temperature != e.temperature })
	e.Note(fmt.Sprintf("warming up %s on %s", r.label(), count(len(units), "prompt")))
	if err := r.rewind(); err != nil {
		return err
	}
	for _, u := range units {
		d := e.warmUp.begin(u)
		for t := e.warmUp.next(d); t != nil; t = e.warmUp.next(d) {
			result, _, err := r.run(ctx, t.request)
			if err != nil {
				return fmt.Errorf("the warm-up: %v: %w", t.turnName, err)
			}
			t.answered(result)
			d.turns = append(d.turns, *t)
		}
		if d.skipped != nil {
			e.Note(fmt.Sprint("the warm-up skipped ", d.skipped))
		}
	}
	r.warm, r.current = r.current, memory{}
	return nil
}

// noteStarts says how each drafter that remembers began.
func (r *Report) noteStarts() {
	var suites []string
	for _, suite := range r.setup.WarmUp {
		suites = append(suites, fmt.Sprintf("%s of %s", count(suite.Prompts, "prompt"), printable(suite.Name)))
	}
	for _, v := range r.setup.Variants {
		switch v.Start {
		case startCold:
			r.note("%s began each prompt cold, with no memory of other prompts.", printable(v.Draft))
		case startWarm:
			r.note("%s began each prompt warm, with its memory of %s and of no others.", printable(v.Draft), strings.Join(suites, " and "))
		}
	}
	if r.setup.Rehearsed > 0 {
		r.note("The warm-up has %d of the evaluated prompts too, which inflates acceptance.", r.setup.Rehearsed)
	}
}
