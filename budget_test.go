package specdec_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/backend/gputest"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/toy"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// The qwen3 fixture's page of 64 positions, in F32: 3 layers of 2 heads of 32 channels, for keys and for values.
const pageBytes = 3 * 2 * 32 * 2 * 64 * 4

// scratchBytes is at least what a pass asks for at once, and more than any of a fixture's states does.
const scratchBytes = 1 << 20

// refrain forces most of an answer, and so gives it guesses without a drafter.
var refrain, _ = specdec.Regexp("([a-z]{2} and so on, and so forth; ){40}")

// traffic is requests of mixed lengths and kinds, many of which start alike.
func traffic(random *rand.Rand, count int) (requests []specdec.Request) {
	texts := [][]int32{nil}
	for i := range count {
		prompt := slices.Clone(texts[random.IntN(len(texts))])
		prompt = prompt[:min(len(prompt), 20+random.IntN(200))]
		for range 1 + random.IntN(120) {
			prompt = append(prompt, []int32{299, 3, 4, 5, 6, 7, 8, 9}[random.IntN(8)])
		}
		texts = append(texts, prompt)
		r := specdec.Request{
			Tokens: prompt, MaxTokens: 1 + random.IntN(30), IgnoreEnd: true,
			Speculation: []specdec.Speculation{{}, {Block: 1}, {Block: 1}, {Block: 4}, {Tree: 12}}[random.IntN(5)],
		}
		if i%3 == 0 {
			r.MaxTokens += 190 // more than admission foresees
		} else if random.IntN(4) == 0 {
			r.Logprobs, r.PromptLogprobs = true, true
		}
		requests = append(requests, r)
	}
	return requests
}

// vary gives some requests settings that have a state of their own, which a preemption must leave alone.
func vary(requests []specdec.Request) []specdec.Request {
	for i := range requests {
		switch r := &requests[i]; i % 5 {
		case 0:
			r.Sampling = specdec.Sampling{Temperature: 0.8, TopP: 0.9, Seed: uint64(i), RepetitionPenalty: 1.3, FrequencyPenalty: 0.2}
		case 1:
			r.HintTokens, r.Stop, r.MinTokens = r.Tokens, []string{"e", "at"}, r.MaxTokens/2
		case 3:
			r.Constraint, r.IgnoreEnd = refrain, false
		}
	}
	return requests
}

// runAll starts requests a few rounds apart, and returns how each has ended.
func runAll(t *testing.T, d *specdec.Decoder, random *rand.Rand, requests []specdec.Request, afterRound func()) (results []*specdec.Result, errs []error) {
	var all []*specdec.Generation
	for len(all) < len(requests) || slices.ContainsFunc(all, func(g *specdec.Generation) bool { return !g.Done() }) {
		for len(all) < len(requests) && random.IntN(2) == 0 {
			g, err := d.Start(requests[len(all)])
			require.NoError(t, err)
			all = append(all, g)
		}
		_ = d.Round(t.Context()) // Its error reaches a Generation too.
		afterRound()
	}
	for _, g := range all {
		chunk, err := g.Take()
		results, errs = append(results, chunk.Result), append(errs, err)
	}
	return results, errs
}

func newDecoder(t *testing.T, model *specdec.Model, draft string, options specdec.Options) *specdec.Decoder {
	options.Draft, options.Lookup = draft, true
	drafter, err := model.OpenDrafter(t.Context(), options)
	require.NoError(t, err)
	d, err := specdec.NewDecoder(model, drafter, options)
	require.NoError(t, err)
	t.Cleanup(d.Close)
	return d
}

func alone(t *testing.T, model *specdec.Model, request specdec.Request) specdec.Result {
	return answer(complete(t, newEngine(t, model, nil, cold), request))
}

// onEachState runs a test on growing, sliding and fixed states, under each kind of drafter.
func onEachState(t *testing.T, seeds uint64, test func(*testing.T, *rand.Rand, *gputest.Card, *specdec.Model, string, specdec.Options)) {
	setups := [][2]string{
		{"qwen3", blockDrafter}, {"qwen3-sliding", "ngram"}, {"qwen35", "recycle"},
		{"qwen3", "none"}, {"qwen3-sliding", fixture.Dir("qwen3-sliding")}, {"qwen35", fixture.Dir("qwen35")},
		{"qwen3", eagleDrafter}, {"qwen35", mtpHead}, {"gemma4", "draft/assistant/testdata/assistant"}, {"gptoss", "ngram"},
	}
	for seed := range seeds {
		name, draft := setups[seed%10][0], setups[seed%10][1]
		t.Run(fmt.Sprint(seed, name), func(t *testing.T) {
			card, options := gputest.New(t), specdec.Options{PrefillRows: 48, Quant: models.F32}
			if options.Device = card.Device(); seed%16 == 10 {
				options.Rollback = cache.Reset
			}
			test(t, rand.New(rand.NewPCG(seed, 7)), card, openFixture(t, name, options), draft, options)
		})
	}
}

func TestABudgetIsKeptAndChangesNoAnswer(t *testing.T) {
	preemptions := 0
	onEachState(t, 11, func(t *testing.T, random *rand.Rand, card *gputest.Card, model *specdec.Model, draft string, options specdec.Options) {
		requests := vary(traffic(random, 12))
		options.StateBytes = newDecoder(t, model, "none", options).Bytes(560) * (10 + random.IntN(15)) / 10
		d := newDecoder(t, model, draft, options)
		card.Watch(scratchBytes)
		results, errs := runAll(t, d, random, requests, func() {
			require.LessOrEqual(t, d.Usage().Total, options.StateBytes)
		})
		if !strings.HasPrefix(draft, "draft/") { // Their spare pages are beside the budget.
			assert.LessOrEqual(t, card.PeakBytes(), options.StateBytes)
		}
		assert.Zero(t, d.Usage().Running)
		preemptions += d.Usage().Preemptions
		d.Close()
		assert.Zero(t, d.Usage().Ledger)
		for i, request := range requests {
			require.NoError(t, errs[i])
			require.Equal(t, alone(t, model, request), answer(results[i]), "request %d", i)
		}
	})
	assert.Positive(t, preemptions)
}

func TestAllocationsThatFailAtRandomChangeNoAnswer(t *testing.T) {
	onEachState(t, 12, func(t *testing.T, random *rand.Rand, card *gputest.Card, model *specdec.Model, draft string, options specdec.Options) {
		d, requests, refused := newDecoder(t, model, draft, options), vary(traffic(random, 8)), 0
		card.Watch(scratchBytes)
		card.Refuse = func(bytes int) bool {
			refuse := random.IntN(12) == 0 || bytes >= scratchBytes && random.IntN(3) == 0
			if refuse {
				refused++
			}
			return refuse
		}
		failed := 0
		results, errs := runAll(t, d, random, requests, func() {})
		card.Refuse = nil
		d.Close()
		require.Positive(t, refused)
		if draft == "none" {
			assert.Zero(t, card.LiveBytes(), "states have leaked")
		}
		for i, request := range requests {
			if errs[i] != nil {
				require.ErrorIs(t, errs[i], target.ErrOutOfMemory)
				failed++
				continue
			}
			require.Equal(t, alone(t, model, request), answer(results[i]), "request %d", i)
		}
		assert.LessOrEqual(t, failed, refused/4, "a request fails only when every other step has been tried")
	})
}

func TestAFullDeviceFailsOnlyTheRequestThatCannotFit(t *testing.T) {
	card := gputest.New(t)
	model := openFixture(t, "qwen3", specdec.Options{Device: card.Device(), Quant: models.F32})
	d, random := newDecoder(t, model, "ngram", specdec.Options{}), rand.New(rand.NewPCG(1, 1))
	card.Watch(scratchBytes)
	card.Refuse = func(bytes int) bool { return bytes == pageBytes && card.LiveBytes() >= 5*pageBytes }
	var requests []specdec.Request
	for i, length := range []int{5, 200, 200, 600, 200, 200, 100, 100, 100, 100, 100, 100} {
		requests = append(requests, specdec.Request{Tokens: slices.Repeat([]int32{int32(i)}, length), MaxTokens: 20, IgnoreEnd: true})
	}
	results, errs := runAll(t, d, random, requests, func() {})
	card.Refuse = nil
	for i, request := range requests {
		if len(request.Tokens) == 600 {
			require.ErrorIs(t, errs[i], target.ErrOutOfMemory)
			continue
		}
		require.NoError(t, errs[i], i)
		require.Equal(t, alone(t, model, request), answer(results[i]))
	}
}

func TestAFailedPassOfAnyTargetIsTriedAgainWithFewerRequests(t *testing.T) {
	tt := toy.NewTarget(40)
	model, random := &specdec.Model{Target: tt}, rand.New(rand.NewPCG(2, 2))
	tt.OnPass = func(pass target.Pass) error {
		if tt.Open.Load() > 2 || len(pass.Rows) > 20 {
			return target.ErrOutOfMemory
		}
		return nil
	}
	var requests []specdec.Request
	for i := range int32(9) {
		requests = append(requests, specdec.Request{Tokens: slices.Repeat([]int32{i}, 70), MaxTokens: 10})
	}
	results, errs := runAll(t, newDecoder(t, model, "none", specdec.Options{}), random, requests, func() {})
	tt.OnPass = nil
	for i, request := range requests {
		require.NoError(t, errs[i])
		require.Equal(t, alone(t, model, request), answer(results[i]))
	}
}

func TestARequestThatOutgrowsAnyTargetFailsInTheEnd(t *testing.T) {
	tt, passes := toy.NewTarget(40), 0
	tt.OnPass = func(pass target.Pass) error {
		passes++
		require.Less(t, passes, 2000, "it starts again for ever")
		if slices.ContainsFunc(pass.Rows, func(row target.Row) bool { return row.Position > 30 }) {
			return target.ErrOutOfMemory
		}
		return nil
	}
	requests := []specdec.Request{{Tokens: make([]int32, 20), MaxTokens: 20}, {Tokens: []int32{1}, MaxTokens: 30}}
	d := newDecoder(t, &specdec.Model{Target: tt}, "none", specdec.Options{})
	_, errs := runAll(t, d, rand.New(rand.NewPCG(3, 3)), requests, func() {})
	require.ErrorIs(t, errs[0], target.ErrOutOfMemory)
	require.NoError(t, errs[1])
}

type greedyDrafter struct{ toy.Oracle }

func (*greedyDrafter) NewSession() (draft.Session, error) { return nil, target.ErrOutOfMemory }

func TestARequestStartsWithoutADrafterThatHasNoMemory(t *testing.T) {
	model, request := &specdec.Model{Target: toy.NewTarget(40)}, specdec.Request{Tokens: []int32{1}, MaxTokens: 5}
	require.Equal(t, alone(t, model, request), answer(complete(t, newEngine(t, model, &greedyDrafter{}, cold), request)))
}

func TestGuessesNeverCostALoneRequestItsPlace(t *testing.T) {
	tt := toy.NewTarget(300)
	tt.Shape.Footprints = []cache.Footprint{{PageBytes: 10, Shared: true}, {FixedBytes: 10, GuessBytes: 10}}
	model := &specdec.Model{Target: tt, Tokenizer: openFixture(t, "qwen3", specdec.Options{}).Tokenizer}
	request := specdec.Request{Tokens: []int32{1}, Constraint: refrain, MaxTokens: 639}
	got := complete(t, newEngine(t, model, nil, specdec.Options{StateBytes: 110, PrefillRows: math.MaxInt}), request)
	require.Positive(t, got.Stats.Drafted)
	require.Equal(t, alone(t, model, request), answer(got))
}

func TestARequestThatCannotFitIsRefusedWithTheSizes(t *testing.T) {
	var warnings []string
	model := openFixture(t, "qwen3", specdec.Options{Quant: models.F32})
	engine := newEngine(t, model, nil, specdec.Options{StateBytes: 4*pageBytes + 1, Warn: func(m string) { warnings = append(warnings, m) }})
	status := engine.Status()
	require.Equal(t, []int{256, 256}, []int{status.Context, status.Tokens})

	for message, request := range map[string]specdec.Request{
		"its 256 tokens take 0.469 MiB, and the memory for states is 0.375 MiB, which holds 256": {Tokens: make([]int32, 256)},
		"its 200 tokens and an answer of 130 take 0.562 MiB":                                     {Tokens: make([]int32, 200), MaxTokens: 130},
	} {
		_, err := engine.Complete(t.Context(), request)
		require.ErrorIs(t, err, specdec.ErrTooLong)
		require.ErrorContains(t, err, message)
	}
	require.Len(t, complete(t, engine, specdec.Request{Tokens: make([]int32, 256), PromptOnly: true}).PromptTokens, 256)
	require.Len(t, complete(t, engine, specdec.Request{Tokens: make([]int32, 200), MaxTokens: 55, IgnoreEnd: true}).Tokens, 55)
	require.Empty(t, warnings)
	require.Len(t, complete(t, engine, specdec.Request{Tokens: make([]int32, 200), IgnoreEnd: true}).Tokens, 56)
	require.Len(t, warnings, 1)
	require.Contains(t, warnings[0], "cut off at 256 tokens")

	_, err := specdec.NewEngine(model, nil, specdec.Options{StateBytes: pageBytes - 1})
	require.ErrorContains(t, err, "the shortest request takes 0.0938 MiB")
}

func TestMaxContextCapsARequest(t *testing.T) {
	engine := newEngine(t, &specdec.Model{Target: toy.NewTarget(40)}, nil, specdec.Options{MaxContext: 50})
	result := complete(t, engine, specdec.Request{Tokens: make([]int32, 45), MaxTokens: 1000})
	require.Len(t, result.Tokens, 5)
	require.Equal(t, specdec.FinishLength, result.FinishReason)
	_, err := engine.Complete(t.Context(), specdec.Request{Tokens: make([]int32, 50)})
	require.ErrorIs(t, err, specdec.ErrTooLong)
	require.ErrorContains(t, err, "it has 50 tokens, and the context is limited to 50")
}

func TestTheDefaultBudgetIsMostOfWhatTheDeviceHasLeft(t *testing.T) {
	card := gputest.New(t)
	model := openFixture(t, "qwen3", specdec.Options{Device: card.Device(), Quant: models.F32})
	card.Free = 8 * pageBytes
	engine := newEngine(t, model, nil, specdec.Options{})
	require.Equal(t, 6*pageBytes, engine.Status().StateBytes)
	generous := specdec.Request{Tokens: make([]int32, 380), MaxTokens: 1000}
	require.NotEmpty(t, complete(t, engine, generous).Tokens, "a limit that the answer may never reach is no reason to refuse")
}

func TestAModelThatCannotFitIsRefusedBeforeItLoads(t *testing.T) {
	file, err := os.Stat(filepath.Join(fixture.Dir("qwen3"), "model.safetensors"))
	require.NoError(t, err)
	stored := int(file.Size()) // in BF16
	for free, advice := range map[int]string{stored * 3 / 2: "try --quant bf16", stored * 3 / 4: "try --quant q8", stored / 10: "even in q4"} {
		card := gputest.New(t)
		card.Free = free
		card.Watch(scratchBytes)
		_, err := specdec.OpenModel(t.Context(), fixture.Dir("qwen3"), specdec.Options{Device: card.Device(), Quant: models.F32})
		require.ErrorIs(t, err, target.ErrOutOfMemory)
		assert.ErrorContains(t, err, advice)
		assert.Zero(t, card.PeakBytes())
	}
}
