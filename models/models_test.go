package models_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
	"github.com/specdec/specdec/target/targettest"
)

type capturer interface {
	NewCache() *cache.Cache
	CallCapturing(inputs []int32, c *cache.Cache, layerIDs []int) ([]float32, capture.States, error)
}

func tryLoad(t *testing.T, dir string, device cpu.Options, options models.Options) (family.Model, error) {
	t.Helper()
	var err error
	options.Device, err = cpu.New(device)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, options.Device.Close()) })
	source, err := models.Open(dir, options)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	return family.Load(source)
}

func loadModel(t *testing.T, dir string, device cpu.Options, options models.Options) family.Model {
	t.Helper()
	model, err := tryLoad(t, dir, device, options)
	require.NoError(t, err)
	return model
}

var oneThread = cpu.Options{Threads: 1}

// logitsOf runs tokens as one pass of a new sequence.
func logitsOf(t *testing.T, model target.Target, tokens []int32) []float32 {
	t.Helper()
	sequence, err := model.NewSequence()
	require.NoError(t, err)
	defer sequence.Close()
	var pass target.Pass
	for i, token := range tokens {
		pass.Rows = append(pass.Rows, target.Row{Sequence: sequence, Token: token, Position: i, Parent: i - 1})
		pass.Logits = append(pass.Logits, i)
	}
	out, err := model.Forward(t.Context(), pass)
	require.NoError(t, err)
	return slices.Clone(out.Logits)
}

func TestLogitsAndCapturesAgreeWithTransformers(t *testing.T) {
	for _, name := range fixture.Names() {
		for _, isa := range cpu.ISAs() {
			t.Run(name+"/"+isa, func(t *testing.T) {
				want := fixture.Expected(t, name)
				model := loadModel(t, fixture.Dir(name), cpu.Options{Threads: 1, ISA: isa}, models.Options{Quant: models.F32})
				require.Less(t, fixture.RelativeError(logitsOf(t, model, want.Tokens), want.Logits), 1e-4)

				var backwards []int
				for layer := range slices.Backward(want.Layers) {
					backwards = append(backwards, layer)
				}
				hidden, states, err := model.(capturer).CallCapturing(want.Tokens, nil, backwards)
				require.NoError(t, err)
				require.Less(t, fixture.RelativeError(hidden, want.Hidden), 1e-4)
				require.Equal(t, backwards, states.Layers())
				for layer, wanted := range want.Layers {
					var got []float32
					for token := range states.Len() {
						got = append(got, states.At(token, layer)...)
					}
					require.Less(t, fixture.RelativeError(got, wanted), 1e-4, "layer %d", layer)
				}
			})
		}
	}
}

func TestCallCapturingContinuesItsCache(t *testing.T) {
	tokens := slices.Repeat(fixture.Expected(t, "qwen35").Tokens, 8) // more than one chunk
	model := loadModel(t, fixture.Dir("qwen35"), oneThread, models.Options{}).(capturer)
	whole, _, err := model.CallCapturing(tokens, nil, nil)
	require.NoError(t, err)

	history := model.NewCache()
	defer history.Close()
	first, _, err := model.CallCapturing(tokens[:7], history, []int{1})
	require.NoError(t, err)
	_, _, err = model.CallCapturing(tokens[7:], history, []int{4})
	require.ErrorContains(t, err, "layer 4 is out of range")
	_, _, err = model.CallCapturing([]int32{5, 300}, history, nil)
	require.ErrorContains(t, err, "token 300 is outside the vocabulary")
	rest, _, err := model.CallCapturing(tokens[7:], history, nil)
	require.NoError(t, err)
	require.Equal(t, whole, slices.Concat(first, rest))
}

// The text is long enough to cross pages in the middle of blocks, and to wrap a window of 8 twenty times.
func TestEveryFamilyKeepsTheTargetContract(t *testing.T) {
	quants := []models.Quant{models.BF16, models.F32, models.Q8, models.Q4}
	for i, name := range fixture.Names() {
		for j, isa := range cpu.ISAs() {
			device, quant := cpu.Options{ISA: isa, Threads: 1 + (i+j)%3}, quants[(i+j)%len(quants)]
			t.Run(fmt.Sprint(name, "/", isa, "/", quant, "/", device.Threads), func(t *testing.T) {
				model := loadModel(t, fixture.Dir(name), device, models.Options{Quant: quant})
				require.NoError(t, targettest.Check(t.Context(), model, targettest.Options{Seed: uint64(i)}))
			})
		}
	}
}

func TestHybridsKeepItUnderBothPoliciesAndPadding(t *testing.T) {
	for _, policy := range []cache.Policy{cache.Replay, cache.Reset} {
		for _, buckets := range [][]int{nil, {4, 24}} {
			t.Run(fmt.Sprint(policy, buckets), func(t *testing.T) {
				model := loadModel(t, fixture.Dir("qwen35moe"), oneThread, models.Options{Rollback: policy, Buckets: buckets})
				require.NoError(t, targettest.Check(t.Context(), model, targettest.Options{Positions: 80}))
			})
		}
	}
}

func TestBitsDependOnNeitherThreadsNorPadding(t *testing.T) {
	for _, name := range []string{"llama-odd", "qwen3-sliding", "qwen35moe"} {
		tokens := fixture.Expected(t, name).Tokens
		for _, quant := range []models.Quant{models.F32, models.BF16, models.Q8, models.Q4} {
			want := logitsOf(t, loadModel(t, fixture.Dir(name), oneThread, models.Options{Quant: quant}), tokens)
			for threads, buckets := range map[int][]int{2: nil, 3: {64}} {
				model := loadModel(t, fixture.Dir(name), cpu.Options{Threads: threads}, models.Options{Quant: quant, Buckets: buckets})
				require.Equal(t, want, logitsOf(t, model, tokens), "%s in %s on %d threads", name, quant, threads)
			}
		}
	}
}

func TestEachTreeNodeEqualsItsPathAlone(t *testing.T) {
	for _, name := range []string{"qwen3", "qwen3moe", "qwen3-sliding", "qwen35"} {
		model := loadModel(t, fixture.Dir(name), oneThread, models.Options{})
		sequence, err := model.NewSequence()
		require.NoError(t, err)
		const prompt, vocabulary = 55, 300 // the tree crosses a page
		var pass target.Pass
		var paths [][]int32
		for i := range prompt + 40 {
			row := target.Row{Sequence: sequence, Token: int32(i * 37 % vocabulary), Parent: i - 1, Guess: i >= prompt}
			if row.Guess {
				row.Parent = max(prompt-1, i-1-i*i%5)
			}
			var path []int32
			if i > 0 {
				path = paths[row.Parent]
			}
			row.Position, paths = len(path), append(paths, append(slices.Clip(path), row.Token))
			pass.Rows, pass.Logits = append(pass.Rows, row), append(pass.Logits, i)
		}
		out, err := model.Forward(t.Context(), pass)
		require.NoError(t, err)
		together := slices.Clone(out.Logits)
		for i := prompt; i < len(paths); i++ {
			alone := logitsOf(t, model, paths[i])
			require.Equal(t, alone[len(alone)-vocabulary:], together[i*vocabulary:][:vocabulary], "%s, row %d", name, i)
		}
	}
}
