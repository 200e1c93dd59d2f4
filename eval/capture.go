package eval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/target"
)

// Answers says what follows each prompt in a capture.
type Answers string

// The choices of answers.
const (
	NoAnswers        Answers = "none"      // nothing, so only a prompt's first turn is captured
	GivenAnswers     Answers = "given"     // the suite's own
	GeneratedAnswers Answers = "generated" // the model's
)

// Positions says which tokens' states a capture keeps.
type Positions string

// The choices of positions.
const (
	AllPositions    Positions = "all"
	LastPosition    Positions = "last"
	PromptPositions Positions = "prompt"
	AnswerPositions Positions = "answer"
)

// of returns the positions' range in a text.
func (p Positions) of(prompt, whole int) (start, end int) {
	switch p {
	case LastPosition:
		return whole - 1, whole
	case PromptPositions:
		return 0, prompt
	case AnswerPositions:
		return prompt, whole
	}
	return 0, whole
}

// CaptureOptions say what Capture keeps.
type CaptureOptions struct {
	Job
	// Layers are kept in this order; see package capture.
	Layers []int
	// Answers is NoAnswers by default, and Positions is AllPositions.
	Answers   Answers
	Positions Positions
	// BF16 rounds the states to half their size. Final adds the final normed state of each token, and LossMask
	// which tokens are the answer's.
	BF16, Final, LossMask bool
	// Layout is a trainer's, which decides Final and LossMask and needs every position of a text with an answer.
	Layout Layout
}

// Captured sums up a capture.
type Captured struct {
	Files   int    `json:"files"`
	Tokens  int    `json:"tokens"`
	Skipped []Skip `json:"skipped"`
}

type capturer struct {
	*plan
	folder      *folder
	summary     Captured
	done, total int
	keys        []string // of the entries so far, in order
}

// Capture streams hidden states to options.Out: a safetensors file for each turn of each prompt, index.jsonl in
// suite order, and capture.json. It first tells Note their size. See capture.Entries and capture.ReadFile.
// Nothing else may use the model meanwhile.
func Capture(ctx context.Context, model *specdec.Model, options CaptureOptions) (_ *Captured, err error) {
	c := &capturer{summary: Captured{Skipped: []Skip{}}}
	if c.plan, err = newPlan(ctx, model, options.Job); err != nil {
		return nil, err
	}
	wanted := c.manifest(options.Layers, cmp.Or(options.Answers, NoAnswers), cmp.Or(options.Positions, AllPositions))
	wanted.Job = &capturedJob{c.setup.decoding, c.setup.Suites, c.Shard}
	if wanted.contents = options.contents(); wanted.contents != (contents{}) {
		wanted.Version = captureVersion
	}
	if err := wanted.check(model.Target.Info().Layers); err != nil {
		return nil, err
	}
	if _, ok := model.Target.(target.Capturer); wanted.Final && !ok {
		return nil, invalid("the final state needs a target.Capturer, and the model's target is none")
	}
	accept := func(saved *manifest) error {
		if saved.Job != nil {
			if err := c.adoptDate(saved.Job.Template); err != nil {
				return err
			}
			wanted.Job.Template = c.setup.Template
		}
		c.noteUnchecked(c.Out, saved.Model)
		return saved.changes(&wanted).refusal(c.Out, "the capture")
	}
	if c.folder, err = resumeFolder(c.Out, wanted, accept); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.folder.close()) }()
	if err := c.run(ctx); err != nil {
		return nil, err
	}
	if c.summary.Files == 0 && c.Shard.Count < 2 {
		return nil, fmt.Errorf("every prompt was skipped, such as %v", c.summary.Skipped[0])
	}
	if err := c.folder.reorder(c.keys); err != nil {
		return nil, err
	}
	if c.folder.Layout == SpeculatorsLayout {
		err = c.writeDataset()
	}
	return &c.summary, err
}

func (o *CaptureOptions) contents() contents {
	if o.Layout == "" {
		return contents{BF16: o.BF16, Final: o.Final, LossMask: o.LossMask}
	}
	return contents{BF16: o.BF16, Final: o.Final || o.Layout == SpecForgeLayout, LossMask: true, Layout: o.Layout}
}

func (m *manifest) check(layers int) error {
	switch {
	case len(m.Layers) == 0:
		return invalid("no layer is named")
	case len(slices.Compact(slices.Sorted(slices.Values(m.Layers)))) < len(m.Layers):
		return invalid("the layers %v name one twice", m.Layers)
	case !slices.Contains([]Answers{NoAnswers, GivenAnswers, GeneratedAnswers}, m.Answers):
		return invalid("the answers are %q, and must be none, given or generated", m.Answers)
	case !slices.Contains([]Positions{AllPositions, LastPosition, PromptPositions, AnswerPositions}, m.Positions):
		return invalid("the positions are %q, and must be all, last, prompt or answer", m.Positions)
	case m.Answers == NoAnswers && m.Positions == AnswerPositions:
		return invalid("the answer's positions need given or generated answers")
	case m.Answers != GeneratedAnswers && (m.Job.Samples > 1 || isSwept(m.Job.Suites)):
		return invalid("several samples or temperatures need generated answers")
	case !slices.Contains([]Layout{"", SpeculatorsLayout, SpecForgeLayout}, m.Layout):
		return invalid("the layout is %q, and must be speculators or specforge", m.Layout)
	case m.Layout != "" && m.Positions != AllPositions:
		return invalid("%s trains on every position", m.Layout)
	case m.LossMask && m.Answers == NoAnswers:
		return invalid("a loss mask marks the answer, so it needs given or generated answers")
	}
	if err := capture.CheckLayers(m.Layers, layers); err != nil {
		return optionsError{err}
	}
	return nil
}

func (m *manifest) changes(other *manifest) changes {
	if m.Job == nil {
		return changes{"its kind (it is an evaluation's record)"}
	}
	found := m.originChanges(other)
	found.add("the layers", m.Layers, other.Layers)
	found.add("the answers", m.Answers, other.Answers)
	found.add("the positions", m.Positions, other.Positions)
	found.add("BF16", m.BF16, other.BF16)
	found.add("the final state", m.Final, other.Final)
	found.add("the loss mask", m.LossMask, other.LossMask)
	found.add("the layout", m.Layout, other.Layout)
	found.add("the samples", m.Job.Samples, other.Job.Samples)
	found.add("the shard", m.Job.Shard.String(), other.Job.Shard.String())
	found.decoding(m.Job.decoding, other.Job.decoding)
	found.suites(m.Job.Suites, other.Job.Suites)
	return found
}

func (c *capturer) run(ctx context.Context) error {
	units := c.setup.units()
	if err := c.checkGivenAnswers(units); err != nil {
		return err
	}
	if err := c.announce(ctx, units); err != nil {
		return err
	}
	c.total = len(units)
	c.Progress(0, c.total)
	write := func(d *dialogue) error { return c.write(ctx, d) }
	if c.folder.Answers == GeneratedAnswers {
		if err := c.remember(c.Out); err != nil {
			return err
		}
		begin := func(u unit) (*dialogue, error) { return c.begin(u), nil }
		return (&batch{plan: c.plan, folder: c.folder, resume: begin, done: write}).run(ctx, units)
	}
	for _, u := range units {
		if err := write(c.script(u)); err != nil {
			return err
		}
	}
	return nil
}

// script returns a dialogue as far as it goes without the model. Answers to be generated stay empty.
func (c *capturer) script(u unit) *dialogue {
	d := c.begin(u)
	for t := c.next(d); t != nil; t = c.next(d) {
		if c.folder.Answers == GivenAnswers {
			if err := c.answerAsGiven(d, t); err != nil {
				d.skip(t, err)
				break
			}
		}
		if d.turns = append(d.turns, *t); c.folder.Answers == NoAnswers {
			break
		}
	}
	return d
}

// checkGivenAnswers refuses to resume after the suite's own answers have changed, which its hash leaves out.
func (c *capturer) checkGivenAnswers(units []unit) error {
	stale := len(c.folder.places)
	if c.folder.Answers != GivenAnswers || stale == 0 {
		return nil
	}
	for _, u := range units {
		for _, t := range c.script(u).turns {
			if c.folder.has(&t) {
				stale--
			}
		}
	}
	if stale > 0 {
		return changes{count(stale, "given answer")}.refusal(c.Out, "the capture")
	}
	return nil
}

// announce states the size, taking each generated answer to be as long as it may.
func (c *capturer) announce(ctx context.Context, units []unit) error {
	files, tokens, bound, generated := 0, 0, "", c.folder.Answers == GeneratedAnswers
	room := c.model.Target.Info().Context
	for _, u := range units {
		if err := ctx.Err(); err != nil {
			return err
		}
		for n, t := range c.script(u).turns {
			prompt, answer := len(t.request.Tokens), len(t.tokens)
			if generated {
				answer, bound = min(t.request.MaxTokens, room), "at most "
				prompt = min(prompt+n*answer, room)
			}
			start, end := c.folder.Positions.of(prompt, min(prompt+answer, room))
			files, tokens = files+1, tokens+end-start
		}
	}
	tokenBytes := c.format().Size(1) - c.format().Size(0)
	c.Note(fmt.Sprintf("capturing %s%s in %s: %s, %s of %d floats each", bound, byteSize(float64(tokens)*float64(tokenBytes)),
		count(files, "file"), count(tokens, "token"), count(len(c.folder.Layers), "layer"), c.folder.Hidden))
	return nil
}

func byteSize(bytes float64) string {
	prefixes := "kMGT"
	for bytes /= 1000; bytes >= 1000 && len(prefixes) > 1; bytes /= 1000 {
		prefixes = prefixes[1:]
	}
	return fmt.Sprintf("%.1f %cB", bytes, prefixes[0])
}

// write captures the turns that an earlier run has not, or whose file is no longer whole.
func (c *capturer) write(ctx context.Context, d *dialogue) error {
	for i := range d.turns {
		t := &d.turns[i]
		if c.folder.Layout == SpecForgeLayout && len(t.tokens) < 2 {
			c.skipped(Skip{t.Suite, t.ID, t.Turn, "SpecForge needs an answer of two tokens or more"})
			continue
		}
		e := t.entry(d.Prompt)
		start, end := c.folder.Positions.of(e.PromptLength, len(e.Tokens))
		e.File, e.Start, e.Rows = c.fileName(d, t), start, end-start
		if err := c.ensure(ctx, t, e); err != nil {
			return fmt.Errorf("%v: %w", t.turnName, err)
		}
		c.summary.Files, c.summary.Tokens, c.keys = c.summary.Files+1, c.summary.Tokens+e.Rows, append(c.keys, t.key)
	}
	if d.skipped != nil {
		c.skipped(*d.skipped)
	}
	c.done++
	c.Progress(c.done, c.total)
	return nil
}

func (c *capturer) skipped(skip Skip) {
	c.summary.Skipped = append(c.summary.Skipped, skip)
	c.Note(fmt.Sprint("skipped ", skip))
}

// ensure gives a turn its file and its entry.
func (c *capturer) ensure(ctx context.Context, t *turn, e capture.Entry) error {
	path, listed := c.folder.path(e.File), c.folder.has(t)
	if listed {
		saved, err := c.folder.entry(t)
		if err != nil {
			return err
		}
		info, err := os.Stat(path)
		if listed = saved.File == e.File; listed && err == nil && info.Size() == cmp.Or(saved.Bytes, c.format().Size(e.Rows)) {
			return nil
		}
		c.Note(fmt.Sprintf("%s is missing or cut short, so it is made again", path))
	}
	if err := c.writeFile(ctx, e); err != nil || listed {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	e.Bytes = info.Size()
	return c.folder.add(e)
}
