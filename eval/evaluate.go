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
)

// maxVariants keeps the pairs of runs, and the page that colours them, to a size that people can use.
const maxVariants = 128

// Options say what Evaluate compares.
type Options struct {
	Job
	// Drafters are told apart by their Info's Name, and a resumed run checks their Digest. Nil is plain decoding.
	Drafters []draft.Drafter
	// Settings are tried for each drafter. The default is a chain of its trained block.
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
}

// Evaluate scores each drafter at each setting on each suite. It writes report.json, report.csv, report.html,
// answers.jsonl and the plots to options.Out. A prompt that does not fit the context is skipped and reported.
//
// A live run also decodes each prompt plainly, for the times and to check the tokens; see ErrMismatch.
// Nothing else may use the model or the drafters meanwhile.
func Evaluate(ctx context.Context, model *specdec.Model, options Options) (_ *Report, err error) {
	e := &evaluation{}
	if e.plan, err = newPlan(model, options.Job); err != nil {
		return nil, err
	}
	if err := e.enlist(options); err != nil {
		return nil, err
	}
	if e.store, err = resumeStore(e.Out, e.setup); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.store.close()) }()

	left := e.store.missing()
	if e.total = len(e.setup.units()); len(left) < e.total {
		e.Note(fmt.Sprintf("resuming: %d of %d are done in %s", e.total-len(left), e.total, e.Out))
	}
	e.Progress(e.total-len(left), e.total)
	if options.Replay {
		err = e.replay(ctx, left, options.Record)
	} else {
		err = e.runLive(ctx, left)
	}
	if err != nil {
		return nil, err
	}
	return e.finish()
}

func (e *evaluation) finish() (*Report, error) {
	report, err := writeReports(e.Out, e.store)
	if err == nil && e.Shard.Count < 2 && !slices.ContainsFunc(report.Runs, func(run Run) bool { return run.Answers > 0 }) {
		return nil, fmt.Errorf("every prompt was skipped, such as %v", report.Skipped[0])
	}
	return report, err
}

// enlist adds the mode, the drafters and their settings to the setup.
func (e *evaluation) enlist(o Options) error {
	if e.setup.Mode = modeLive; o.Replay {
		e.setup.Mode = modeReplay
	}
	if err := o.check(e.model); err != nil {
		return err
	}
	for _, drafter := range o.Drafters {
		c := contender{drafter: drafter}
		for _, v := range o.variantsOf(drafter) {
			i := slices.IndexFunc(e.setup.Variants, func(other variant) bool { return other.label() == v.label() })
			if i < 0 {
				c.variants, e.setup.Variants = append(c.variants, v), append(e.setup.Variants, v)
			} else if e.setup.Variants[i].Digest != v.Digest {
				return invalid("two different drafters are named %s", v.Draft)
			}
		}
		if len(c.variants) > 0 {
			e.contenders = append(e.contenders, c)
		}
	}
	return e.planWarmUp(o.WarmUp)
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
		if _, offline := drafter.(*Guesses); offline && !o.Replay {
			return invalid("%s holds guesses for recorded text, so it needs a replay", drafter.Info().Name)
		}
		if err := capture.CheckLayers(drafter.Info().Layers, model.Target.Info().Layers); err != nil {
			return fmt.Errorf("drafter %s is for another target: %w", drafter.Info().Name, err)
		}
	}
	return nil
}

func (o *Options) variantsOf(drafter draft.Drafter) []variant {
	if drafter == nil {
		return []variant{plain}
	}
	settings := o.Settings
	if len(settings) == 0 {
		settings = []Setting{{}}
	}
	info, start := drafter.Info(), ""
	if info.Remembers && len(o.WarmUp) > 0 {
		start = startWarm
	} else if info.Remembers {
		start = startCold
	}
	variants := make([]variant, len(settings))
	for i, setting := range settings {
		if setting.Block == 0 && !setting.Controller {
			setting.Block = min(max(info.Block, 1), specdec.MaxTree)
		}
		variants[i] = variant{cmp.Or(info.Name, "unnamed"), info.Digest, start, setting}
	}
	return variants
}

func (e *evaluation) save(d *dialogue, answers []answer) error {
	if err := e.store.add(result{Unit: d.index, Answers: answers, Skipped: d.skipped}); err != nil {
		return err
	}
	if d.skipped != nil {
		e.Note(fmt.Sprint("skipped ", d.skipped))
	}
	e.Progress(len(e.store.places), e.total)
	return nil
}

func newAnswer(d *dialogue, t *turn) answer {
	return answer{
		turnName: t.turnName, Category: d.Category, Seed: t.request.Sampling.Seed, Source: d.Source,
		Prompt: t.message, PromptLength: len(t.request.Tokens),
		Text: t.text, Tokens: t.tokens, FinishReason: t.finish, Looping: isLooping(t.tokens),
	}
}

func newRounds(v variant, s specdec.Stats) rounds {
	// No rounds are [] rather than null.
	return rounds{v.Draft, v.Setting, append([]int{}, s.AcceptedByRound...), append([]int{}, s.DraftedByRound...), nil}
}

func appendPieces(pieces []string, chunk specdec.Chunk) []string {
	for _, token := range chunk.Tokens {
		pieces = append(pieces, token.Text)
	}
	return pieces
}
