package eval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
)

// A replayer scores every variant against a record of the target's answers.
type replayer struct {
	*evaluation
	record *folder
	layers []int // that any drafter needs
	text   recorded
	// live has the variants of the drafters that learn, which a record cannot teach.
	live runners
}

func (e *evaluation) replay(ctx context.Context, units []unit, keepIn string) (err error) {
	r := &replayer{evaluation: e, text: recorded{info: e.model.Target.Info()}}
	var learners []contender
	for _, c := range e.contenders {
		if learns(c.drafter) && len(units) > 0 {
			learners = append(learners, c)
			e.Note(c.variants[0].Draft + " learns from the target as it goes, so each of its settings runs on the model and not on the record")
		} else if c.drafter != nil {
			r.layers = append(r.layers, c.drafter.Info().Layers...)
		}
	}
	slices.Sort(r.layers)
	r.layers = slices.Compact(r.layers)

	dir := cmp.Or(keepIn, filepath.Join(e.Out, storeFolder, "record"))
	if keepIn == "" {
		// What an interrupted run left may be for other options, which the store allows while it has no result.
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		defer os.RemoveAll(dir)
	}
	if r.record, err = openRecord(dir, e.manifest(r.layers, GeneratedAnswers, AllPositions)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.record.close()) }()
	r.live, err = e.newRunners(ctx, learners)
	defer r.live.close()
	if err != nil {
		return err
	}
	b := batch{plan: e.plan, folder: r.record, record: true, done: func(d *dialogue) error {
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
	var answers []answer
	for i := range d.turns {
		t := &d.turns[i]
		a, err := r.scoreTurn(ctx, d, t)
		if err != nil {
			return fmt.Errorf("%v: %w", t.turnName, err)
		}
		answers = append(answers, a)
	}
	return r.save(d, answers)
}

func (r *replayer) scoreTurn(ctx context.Context, d *dialogue, t *turn) (a answer, err error) {
	r.text.tokens, a = t.whole(), newAnswer(d, t)
	if slices.Min(t.tokens) < 0 || int(slices.Max(t.tokens)) >= r.text.info.Vocabulary {
		return a, r.damaged()
	}
	if r.text.states, err = r.record.states(ctx, r.model, t, r.layers); err != nil {
		return a, err
	}
	for _, c := range r.contenders {
		score := r.sweep
		if learns(c.drafter) {
			score = r.runOnModel
		}
		lanes, err := score(ctx, c, t)
		if err != nil {
			return a, err
		}
		for _, l := range lanes {
			if !slices.Equal(l.result.Tokens, t.tokens) {
				return a, r.damaged()
			}
			a.Pieces, a.Runs = l.pieces, append(a.Runs, newRounds(l.variant, l.result.Stats))
		}
	}
	return a, nil
}

func (r *replayer) damaged() error {
	return fmt.Errorf("its entry in %s is no answer that the model could give; delete that line", r.record.path(indexFile))
}

// A lane is one setting's way through a recorded answer.
type lane struct {
	variant
	decoder    *specdec.Decoder
	generation *specdec.Generation
	pieces     []string
	result     *specdec.Result
}

// runOnModel decodes a turn at each setting of a drafter that learns.
func (r *replayer) runOnModel(ctx context.Context, c contender, t *turn) (lanes []*lane, err error) {
	for _, runner := range r.live {
		if !slices.Contains(c.variants, runner.variant) {
			continue
		}
		l := &lane{variant: runner.variant}
		if l.result, l.pieces, err = runner.run(ctx, t.request); err != nil {
			return nil, err
		}
		if !slices.Equal(l.result.Tokens, t.tokens) {
			return nil, fmt.Errorf("%w; the plain answer is from %s, which may be out of date",
				mismatch(l.variant, t.tokens, l.result.Tokens), r.record.path(indexFile))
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
	drafter, release, err := shareSession(drafter, &r.text)
	if err != nil {
		return nil, err
	}
	defer release()
	var lanes []*lane
	for _, v := range c.variants {
		l, err := r.startLane(drafter, v, t)
		if err != nil {
			return nil, err
		}
		defer l.decoder.Close()
		lanes = append(lanes, l)
	}
	return lanes, race(ctx, lanes)
}

func (r *replayer) startLane(drafter draft.Drafter, v variant, t *turn) (*lane, error) {
	decoder, err := newDecoder(&specdec.Model{Target: &r.text, Tokenizer: r.model.Tokenizer}, drafter)
	if err != nil {
		return nil, err
	}
	request := t.request
	// The filters have had their say in the record. The drafter still needs the noise.
	request.Sampling = specdec.Sampling{Temperature: request.Sampling.Temperature, Seed: request.Sampling.Seed}
	request.Speculation = v.speculation()
	generation, err := decoder.Start(request)
	return &lane{variant: v, decoder: decoder, generation: generation}, err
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
