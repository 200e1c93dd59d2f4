package eval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/checksum"
)

// maxVariants keeps the pairs of runs, and the page that colours them, to a size that people can use.
const maxVariants = 128

// Options say what Evaluate compares.
type Options struct {
	Job
	// Drafters are told apart by their Info's Name, and a resumed run checks their Digest. Nil is plain decoding.
	Drafters []draft.Drafter
	// Settings are tried for each drafter. The default is a chain of its block, or a file's trees whole.
	Settings []Setting
	// Replay runs the target once a prompt and scores the drafters against that record. It gives the counts
	// of a live run, and no times. A drafter that learns from logits or earlier requests still runs on the target.
	Replay bool
	// Record, if set, is a folder in which a replay finds and keeps its record. It may be a capture with
	// generated answers, which is only read.
	Record string
	// WarmUp, if any, are answered first by each drafter that remembers earlier requests, at each setting. Every
	// prompt then begins with a copy of what that left. Without them, every prompt begins cold.
	WarmUp []Suite
	// Trace keeps every round's guesses, for trace.jsonl and each Run's Failures. A live run is traced in a replay
	// after it has been timed.
	Trace bool
}

// plain is the variant of no drafter.
var plain = variant{Draft: specdec.DraftNone, Setting: Setting{Block: 1}}

// A contender is a drafter at all its settings.
type contender struct {
	drafter  draft.Drafter
	variants []variant
}

type evaluation struct {
	*plan
	contenders []contender
	warmUp     *plan // nil if prompts begin cold
	store      *store
	total      int // units in the shard
	// temperature is that of the units in hand.
	temperature float64
}

// Evaluate scores each drafter at each setting on each suite. It writes report.json, report.html, report.tex,
// the CSV files, answers.jsonl and the plots to options.Out.
// A prompt that does not fit the context is skipped and reported.
//
// A live run also decodes each prompt plainly, for the times and to check the tokens; see ErrMismatch.
// Nothing else may use the model or the drafters meanwhile.
func Evaluate(ctx context.Context, model *specdec.Model, options Options) (_ *Report, err error) {
	e := &evaluation{}
	if e.plan, err = newPlan(ctx, model, options.Job); err != nil {
		return nil, err
	}
	if err := e.enlist(ctx, options); err != nil {
		return nil, err
	}
	if record := new(manifest); options.Record != "" && record.read(options.Record) == nil && record.Job != nil {
		if err := e.adoptDate(record.Job.Template); err != nil {
			return nil, err
		}
	}
	if e.store, err = resumeStore(e.Out, e.setup, e); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.store.close()) }()

	left := e.store.missing()
	if e.total = len(e.setup.units()); len(e.store.gaps) > 0 {
		e.Note(fmt.Sprintf("growing: %d of %d have their answers in %s, and get only the runs that they lack", len(e.store.places), e.total, e.Out))
	} else if len(left) < e.total {
		e.Note(fmt.Sprintf("resuming: %d of %d are done in %s", e.total-len(left), e.total, e.Out))
	}
	e.Progress(e.total-len(left), e.total)
	for _, e.temperature = range e.Temperatures {
		units := slices.DeleteFunc(slices.Clone(left), func(u unit) bool { return e.setup.Suites[u.suite].Temperature != e.temperature })
		if options.Replay {
			err = e.replay(ctx, units, options.Record)
		} else {
			err = e.runLive(ctx, units)
		}
		if err != nil {
			return nil, err
		}
	}
	return e.finish()
}

// needed returns the contenders with only the variants that some of the units lack, and that keep accepts.
func (e *evaluation) needed(units []unit, keep func(variant) bool) (found []contender) {
	lacked := map[variant]bool{}
	for _, u := range units {
		for _, i := range e.store.lacks(u) {
			lacked[e.setup.Variants[i]] = true
		}
	}
	for _, c := range e.contenders {
		if c.variants = slices.DeleteFunc(slices.Clone(c.variants), func(v variant) bool { return !lacked[v] || !keep(v) }); len(c.variants) > 0 {
			found = append(found, c)
		}
	}
	return found
}

func everyVariant(variant) bool { return true }

// resume begins a dialogue with what the store has of it.
func (e *evaluation) resume(u unit) (*dialogue, error) {
	d := e.begin(u)
	d.lacks = e.store.lacks(u)
	if place, begun := e.store.places[u.index]; begun {
		saved, err := e.store.log.At(place)
		d.saved = saved.Answers
		return d, err
	}
	return d, nil
}

func (e *evaluation) finish() (*Report, error) {
	report, err := writeReports(e.Out, e.store)
	if err == nil && e.Shard.Count < 2 && !slices.ContainsFunc(report.Runs, func(run Run) bool { return run.Answers > 0 }) {
		return nil, fmt.Errorf("every prompt was skipped, such as %v", report.Skipped[0])
	}
	return report, err
}

// enlist adds the mode, the drafters and their settings to the setup.
func (e *evaluation) enlist(ctx context.Context, o Options) error {
	if e.setup.Mode, e.setup.Trace = modeLive, o.Trace; o.Replay {
		e.setup.Mode = modeReplay
	}
	if err := o.check(e.model); err != nil {
		return err
	}
	for _, drafter := range o.Drafters {
		variants, err := o.variantsOf(ctx, drafter)
		if err != nil {
			return err
		}
		c := contender{drafter: drafter}
		for _, v := range variants {
			if i := e.setup.indexOf(v); i < 0 {
				c.variants, e.setup.Variants = append(c.variants, v), append(e.setup.Variants, v)
			} else if other := e.setup.Variants[i]; other.Digest != v.Digest || other.Checksum != v.Checksum {
				return invalid("two different drafters are named %s", v.Draft)
			}
		}
		if len(c.variants) > 0 {
			e.contenders = append(e.contenders, c)
		}
	}
	return e.planWarmUp(ctx, o.WarmUp)
}

func (o *Options) check(model *specdec.Model) error {
	switch runs := len(o.Drafters) * max(len(o.Settings), 1); {
	case runs == 0:
		return invalid("there is no drafter")
	case runs > maxVariants:
		return invalid("the drafters and settings make %d runs, and the limit is %d; split the sweep, and keep its record", runs, maxVariants)
	case o.Record != "" && !o.Replay:
		return invalid("only a replay has a record")
	}
	for _, setting := range o.Settings {
		if err := setting.check(o.Replay); err != nil {
			return err
		}
	}
	for _, drafter := range o.Drafters {
		if drafter == nil {
			continue
		}
		if guesses, offline := drafter.(*Guesses); offline {
			if err := guesses.check(o.Replay, model.Target.Info().Vocabulary); err != nil {
				return err
			}
		}
		if drafter.Info().ReadsTarget && o.Replay {
			return invalid("%s attends to the target's own keys and values, which no record has, so evaluate it without a replay", drafter.Info().Name)
		}
		if err := capture.CheckLayers(drafter.Info().Layers, model.Target.Info().Layers); err != nil {
			return fmt.Errorf("drafter %s is for another target: %w", drafter.Info().Name, err)
		}
	}
	return nil
}

func (o *Options) variantsOf(ctx context.Context, drafter draft.Drafter) (variants []variant, err error) {
	if drafter == nil {
		return []variant{plain}, nil
	}
	info := drafter.Info()
	v := variant{Draft: cmp.Or(info.Name, "unnamed"), Digest: info.Digest, Drafting: Drafting{info.DraftBlock, info.TrainedBlock, info.Block, info.Shortlist, info.Stepwise}}
	if v.Checksum, err = checksum.Of(ctx, info.Files); err != nil {
		return nil, err
	}
	if info.Remembers && len(o.WarmUp) > 0 {
		v.Start = startWarm
	} else if info.Remembers {
		v.Start = startCold
	}
	settings, whole := o.Settings, Setting{}
	if guesses, ok := drafter.(*Guesses); ok && guesses.branches {
		v.Branches, whole.Tree = true, min(guesses.rows, specdec.MaxTree)
	}
	if len(settings) == 0 {
		settings = []Setting{whole}
	}
	for _, v.Setting = range settings {
		if v.Block == 0 && !v.Controller {
			v.Block = min(max(info.Block, 1), specdec.MaxTree)
		}
		v.Certain = v.Rule == Rejection && !hasScores(drafter)
		variants = append(variants, v)
	}
	return variants, nil
}

func (e *evaluation) save(d *dialogue, answers []answer) error {
	if err := e.store.add(result{Unit: d.index, Answers: answers, Skipped: d.skipped}); err != nil {
		return err
	}
	if d.skipped != nil {
		e.Note(fmt.Sprint("skipped ", d.skipped))
	}
	e.Progress(e.store.done(), e.total)
	return nil
}

// newAnswer has what is saved of a turn, and a gap for each other variant.
func (e *evaluation) newAnswer(d *dialogue, t *turn) answer {
	if t.Turn <= len(d.saved) {
		return d.saved[t.Turn-1]
	}
	return answer{
		turnName: t.turnName, Category: d.Category, Seed: t.request.Sampling.Seed, Source: d.Source,
		Prompt: t.message, PromptLength: len(t.request.Tokens), Runs: make([]rounds, len(e.setup.Variants)),
		Text: t.text, Tokens: t.tokens, FinishReason: t.finish, Looping: isLooping(t.tokens),
	}
}

func newRounds(v variant, s specdec.Stats) rounds {
	// No rounds are [] rather than null.
	r := rounds{Draft: v.Draft, Setting: v.Setting, Accepted: append([]int{}, s.AcceptedByRound...), Drafted: append([]int{}, s.DraftedByRound...)}
	if v.DraftBlock != v.TrainedBlock {
		r.DraftBlock = v.DraftBlock
	}
	return r
}

func appendPieces(pieces []string, chunk specdec.Chunk) []string {
	for _, token := range chunk.Tokens {
		pieces = append(pieces, token.Text)
	}
	return pieces
}
