package eval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
)

// A replayer scores variants against the target's answers.
type replayer struct {
	*evaluation
	contenders []contender
	record     *folder // nil if it traces a live run
	layers     []int   // that any drafter needs
	text       recorded
	// live has the variants of the drafters that learn, which a record cannot teach.
	live runners
}

// newReplayer's live runners must be closed, even after an error.
func (e *evaluation) newReplayer(ctx context.Context, contenders []contender) (r *replayer, err error) {
	r = &replayer{evaluation: e, contenders: contenders, text: recorded{info: e.model.Target.Info()}}
	var learners []contender
	for _, c := range contenders {
		if learns(c.drafter) {
			learners = append(learners, c)
			e.Note(c.variants[0].Draft + " learns from the target as it goes, so each of its settings runs on the model and not on the record")
		} else if c.drafter != nil {
			r.layers = append(r.layers, c.drafter.Info().Layers...)
		}
	}
	slices.Sort(r.layers)
	r.layers = slices.Compact(r.layers)
	r.live, err = e.newRunners(ctx, learners, e.setup.Trace)
	return r, err
}

func (e *evaluation) replay(ctx context.Context, units []unit, keepIn string) (err error) {
	r, err := e.newReplayer(ctx, e.needed(units, everyVariant))
	defer r.live.close()
	if err != nil {
		return err
	}
	dir := cmp.Or(keepIn, filepath.Join(e.Out, storeFolder, "record"))
	if keepIn == "" {
		// What an interrupted run left may be for other options, which the store allows while it has no result.
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		defer os.RemoveAll(dir)
	}
	if r.record, err = e.openRecord(dir, r.layers); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.record.close()) }()
	if keepIn != "" {
		r.record.beforeAdding = sync.OnceValue(func() error { return e.remember(dir) })
	}
	if keepIn != "" && r.record.Job == nil && !hasContent(r.record.path(jobFile)) {
		if err := r.record.beforeAdding(); err != nil {
			return err
		}
	}
	b := batch{plan: e.plan, folder: r.record, record: true, resume: e.resume, done: func(d *dialogue) error {
		if keepIn == "" {
			defer r.record.dropStates(d)
		}
		return r.score(ctx, d)
	}}
	return b.run(ctx, units)
}

func (r *replayer) score(ctx context.Context, d *dialogue) error {
	if err := r.live.rewind(); err != nil {
		return err
	}
	answers := make([]answer, len(d.turns))
	for i := range d.turns {
		t := &d.turns[i]
		answers[i] = r.newAnswer(d, t)
		if err := r.complete(ctx, d, t, &answers[i]); err != nil {
			return fmt.Errorf("%v: %w", t.turnName, err)
		}
	}
	return r.save(d, answers)
}

// complete gives an answer the counts and traces that it lacks.
func (r *replayer) complete(ctx context.Context, d *dialogue, t *turn, a *answer) error {
	for n, c := range r.due(d) {
		if err := r.prepare(ctx, t, c, n == 0); err != nil {
			return err
		}
		score := r.sweep
		if learns(c.drafter) {
			score = r.runOnModel
		}
		lanes, err := score(ctx, c, t)
		if err != nil {
			return err
		}
		for _, l := range lanes {
			if !slices.Equal(l.result.Tokens, t.tokens) {
				return r.damaged()
			}
			run := &a.Runs[r.setup.indexOf(l.variant)]
			if run.isGap() {
				a.Pieces, *run = l.pieces, newRounds(l.variant, l.result.Stats)
			}
			if r.setup.Trace {
				run.Trace, a.Entropy = newTrace(l, len(t.request.Tokens), l.scores), t.entropy
				a.spell(run.Trace, r.model.Tokenizer)
			}
		}
	}
	return nil
}

// due returns the contenders with only the variants that a dialogue lacks.
func (r *replayer) due(d *dialogue) (due []contender) {
	for _, c := range r.contenders {
		c.variants = slices.DeleteFunc(slices.Clone(c.variants), func(v variant) bool { return !slices.Contains(d.lacks, r.setup.indexOf(v)) })
		if len(c.variants) > 0 {
			due = append(due, c)
		}
	}
	return due
}

// rejects reports whether rejection sampling is to be measured on a turn.
func (c contender) rejects(t *turn) bool {
	return t.request.Sampling.Temperature > 0 && slices.ContainsFunc(c.variants, func(v variant) bool { return v.Rule == Rejection && !v.Certain })
}

// prepare finds what a contender needs of the target on a turn: its states, if that is the first, and its chances.
func (r *replayer) prepare(ctx context.Context, t *turn, c contender, first bool) (err error) {
	if first {
		if slices.Min(t.tokens) < 0 || int(slices.Max(t.tokens)) >= r.text.info.Vocabulary {
			return r.damaged()
		}
		r.text.tokens = t.whole()
		r.text.states, err = r.states(ctx, t)
	}
	if err == nil && t.chances == nil && (r.setup.Trace || c.rejects(t)) {
		err = weigh(ctx, r.model, t)
	}
	return err
}

// source names the file that the answers come from.
func (r *replayer) source() string {
	if r.record == nil || len(r.record.places) == 0 {
		return filepath.Join(r.Out, storeFolder, resultsFile)
	}
	return r.record.path(indexFile)
}

func (r *replayer) damaged() error {
	return fmt.Errorf("its entry in %s is no answer that the model could give; delete that line", r.source())
}

// A lane is one setting's way through a recorded answer.
type lane struct {
	variant
	decoder    *specdec.Decoder
	generation *specdec.Generation
	pieces     []string
	result     *specdec.Result
	// For a trace: its proposals by their anchor's position, and the drafter's scores if it has any.
	proposals map[int][]draft.Node
	scores    *scores
}

// runOnModel decodes a turn at each setting of a drafter that learns.
func (r *replayer) runOnModel(ctx context.Context, c contender, t *turn) (lanes []*lane, err error) {
	for _, runner := range r.live {
		if !slices.Contains(c.variants, runner.variant) {
			continue
		}
		l := &lane{variant: runner.variant, proposals: runner.proposals}
		if l.result, l.pieces, err = runner.run(ctx, t.request); err != nil {
			return nil, err
		}
		if !slices.Equal(l.result.Tokens, t.tokens) {
			return nil, fmt.Errorf("%w; the plain answer is from %s, which may be out of date",
				mismatch(l.variant, t.tokens, l.result.Tokens), r.source())
		}
		lanes = append(lanes, l)
	}
	return lanes, nil
}

// sweep replays a turn at each of a drafter's settings.
func (r *replayer) sweep(ctx context.Context, c contender, t *turn) ([]*lane, error) {
	drafter := c.drafter
	if guesses, ok := drafter.(*Guesses); ok {
		var err error
		if drafter, err = guesses.forText(r.text.tokens, len(t.request.Tokens)); err != nil {
			return nil, err
		}
	}
	var s *scores
	if drafter != nil && (r.setup.Trace || c.rejects(t)) {
		var err error
		if s, err = newScores(drafter, &r.text, t); err != nil {
			return nil, err
		}
	}
	if s != nil {
		defer s.session.Close()
	}
	if s != nil && r.setup.Trace {
		if err := s.all(ctx); err != nil {
			return nil, err
		}
	}
	drafter, release, err := shareSession(drafter, &r.text)
	if err != nil {
		return nil, err
	}
	defer release()
	var lanes []*lane
	for _, v := range c.variants {
		l, err := r.startLane(drafter, v, t, s)
		if err != nil {
			return nil, err
		}
		defer l.decoder.Close()
		lanes = append(lanes, l)
	}
	return lanes, race(ctx, lanes)
}

func (r *replayer) startLane(drafter draft.Drafter, v variant, t *turn, s *scores) (*lane, error) {
	drafter, proposals := r.watch(drafter, v, s, r.setup.Trace)
	decoder, err := newDecoder(&specdec.Model{Target: &r.text, Tokenizer: r.model.Tokenizer}, drafter)
	if err != nil {
		return nil, err
	}
	request := t.request
	// The filters have had their say in the record. The drafter still needs the noise.
	request.Sampling = specdec.Sampling{Temperature: request.Sampling.Temperature, Seed: request.Sampling.Seed}
	request.Speculation = v.speculation()
	generation, err := decoder.Start(request)
	return &lane{variant: v, decoder: decoder, generation: generation, proposals: proposals, scores: s}, err
}

// race always advances the lane that is furthest behind, as a sharedDrafter needs. Among equals the largest
// setting goes first, so that its proposal holds what the others ask for.
func race(ctx context.Context, lanes []*lane) error {
	for running := slices.Clone(lanes); len(running) > 0; {
		l := slices.MinFunc(running, func(a, b *lane) int {
			return cmp.Or(len(a.pieces)-len(b.pieces), b.Tree-a.Tree, b.Block-a.Block)
		})
		if err := l.decoder.Round(ctx); err != nil {
			return err
		}
		chunk, err := l.generation.Take()
		if err != nil {
			return err
		}
		l.pieces, l.result = appendPieces(l.pieces, chunk), chunk.Result
		running = slices.DeleteFunc(running, func(l *lane) bool { return l.result != nil })
	}
	return nil
}
