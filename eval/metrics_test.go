package eval

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func timedAnswer(accepted, drafted []int, plain, spent times) answer {
	tokens := 1 + len(accepted)
	for _, n := range accepted {
		tokens += n
	}
	return answer{Tokens: make([]int32, tokens), Plain: &plain, Runs: []rounds{{Accepted: accepted, Drafted: drafted, Times: &spent}}}
}

// The expected values are worked out on paper from each tool's definition.
func TestEachDefinition(t *testing.T) {
	first := timedAnswer([]int{3, 1, 0, 0}, []int{3, 3, 3, 0}, times{FirstToken: 1, Decode: 8}, times{1, 5, 1, 3, 0.5}) // 9 tokens
	second := timedAnswer([]int{2}, []int{3}, times{FirstToken: 1, Decode: 3}, times{3, 1, 0.5, 0.5, 0})                // 4 tokens
	third := timedAnswer(nil, nil, times{FirstToken: 1}, times{FirstToken: 2})                                          // 1 token
	second.Looping = true
	tally := tally{run: Run{Setting: Setting{Block: 5}}}
	tally.startPrompt("a")
	tally.add([]answer{first}, 0)
	tally.startPrompt("b")
	tally.add([]answer{second, third}, 0)
	run, _ := tally.finish(true)

	assert.Equal(t, []int{2, 3, 1, 14, 5, 12, 6}, []int{run.Prompts, run.Answers, run.Looping, run.Tokens, run.Rounds, run.Drafted, run.Accepted})
	assert.Equal(t, []int{2, 1, 1, 1, 0}, run.Histogram)
	assert.InDeltaSlice(t, []float64{0.6, 0.4, 0.2, 0}, run.Joint, 1e-12)
	assert.InDeltaSlice(t, []float64{0.6, 2.0 / 3, 0.5, 0}, run.Conditional, 1e-12)
	for i, want := range []Category{{Name: "a", Prompts: 1, AcceptanceLength: 2, PerPrompt: 2, Speedup: 1.6}, {Name: "b", Prompts: 1, AcceptanceLength: 3, PerPrompt: 3, Speedup: 3}} {
		got, _ := newCategory(byCategory(tally.prompts)[i], true)
		assert.Equal(t, want, got)
	}
	assert.Equal(t, &Interval{2, 3}, run.Interval)
	for name, pair := range map[string][2]float64{
		"pooled":               {2.2, run.AcceptanceLength},
		"vLLM":                 {1 + 6.0/4, run.WithDraft},
		"per prompt":           {2.5, run.PerPrompt},
		"without loops":        {2, run.WithoutLoops},
		"rate":                 {0.5, run.AcceptanceRate},
		"SGLang":               {(9.0/4 + 4) / 2, run.TokensPerRound},
		"Ollama":               {1.2, run.AcceptedPerRound},
		"dflash-mlx":           {6.0 / 14, run.AcceptedShare},
		"speed-up":             {11.0 / 6, run.Speedup},
		"DFlash's speed-up":    {(8.0/9 + 3.0/4) / (5.0/9 + 1.0/4), run.SpeedupDFlash},
		"Spec-Bench's":         {(9.0/6 + 5.0/6) / (9.0/9 + 5.0/5), run.SpeedupSpecBench},
		"tokens a second":      {11.0 / 6, run.TokensPerSecond},
		"plain tokens":         {1, run.PlainTokensPerSecond},
		"first token":          {2000, run.FirstTokenMS},
		"draft":                {300, run.DraftMS},
		"verify":               {700, run.VerifyMS},
		"rollback":             {100, run.RollbackMS},
		"length to break even": {1.2, run.BreakEven},
	} {
		assert.InDelta(t, pair[0], pair[1], 1e-9, name)
	}
}

func TestBootstrapAgreesWithNormalTheory(t *testing.T) {
	const n = 400
	random := rand.New(rand.NewPCG(3, 4))
	a, b := make([]ratio, n), make([]ratio, n)
	for i := range a {
		difficulty := 10 + 2*random.NormFloat64()
		a[i], b[i] = ratio{difficulty, 1}, ratio{difficulty + 0.05 + 0.1*random.NormFloat64(), 1}
	}
	width := func(e estimate) float64 { return e.interval().High - e.interval().Low }
	assert.InEpsilon(t, 2*1.96*2/math.Sqrt(n), width(bootstrap(a)), 0.1)

	// The difference is far inside each figure's own interval, and only pairing finds it.
	difference := pair(bootstrap(b), bootstrap(a), minus)
	assert.InEpsilon(t, 2*1.96*0.1/math.Sqrt(n), width(difference), 0.1)
	assert.True(t, difference.interval().excludesZero())
	assert.Nil(t, bootstrap(a[:1]).interval())
}

func TestLooping(t *testing.T) {
	fresh := func(from, n int) []int32 {
		tokens := make([]int32, n)
		for i := range tokens {
			tokens[i] = int32(from + i)
		}
		return tokens
	}
	var steps []int32
	for step := range 12 {
		steps = append(append(steps, int32(1000+step)), fresh(0, 24)...)
	}
	assert.True(t, isLooping(slices.Repeat([]int32{7}, 40)))
	assert.True(t, isLooping(append(fresh(100, 500), slices.Repeat(fresh(0, 20), 7)...)))
	assert.True(t, isLooping(steps), "a counter does not hide a loop")
	assert.False(t, isLooping(fresh(0, 300)))
	assert.False(t, isLooping(slices.Repeat(fresh(0, 100), 2)), "saying a thing twice is no loop")
	assert.False(t, isLooping(append(slices.Repeat([]int32{7}, 40), fresh(100, 200)...)), "it got out")
	assert.False(t, isLooping([]int32{7, 7, 7}))
}
