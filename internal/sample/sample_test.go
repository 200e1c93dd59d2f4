package sample

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoiseNeverChanges(t *testing.T) {
	// The first outputs of Vigna's splitmix64.c for the seed 1234567.
	require.Equal(t, []uint64{6457827717110365317, 3203168211198807973}, []uint64{splitMix(1234567, 0), splitMix(1234567, 1)})
	// Worked out in Python from the formula in docs/architecture.md.
	for _, v := range []struct {
		seed     uint64
		position int
		token    int32
		want     float64
	}{
		{0, 0, 0, -0.6807578025137786},
		{1, 2, 3, 0.42809403975481414},
		{42, 1000, 49151, -0.5508840693338793},
		{18446744073709551615, 131071, 151935, 0.06616213109876362},
	} {
		require.InDelta(t, v.want, Gumbel(v.seed, v.position, v.token), 1e-14)
	}
	require.Less(t, gumbel(uniform(math.MaxUint64))-gumbel(uniform(0)), float64(noiseRange))
}

// distribution applies the filters the slow way, as transformers does.
func distribution(logits []float32, s Settings) []float64 {
	ranked := make([]int, len(logits))
	for i := range ranked {
		ranked[i] = i
	}
	slices.SortStableFunc(ranked, func(a, b int) int { return cmp.Compare(logits[b], logits[a]) })
	softmax := func() []float64 {
		p, total := make([]float64, len(logits)), 0.0
		for _, id := range ranked {
			p[id] = math.Exp((float64(logits[id]) - float64(logits[ranked[0]])) / s.Temperature)
			total += p[id]
		}
		for id := range p {
			p[id] /= total
		}
		return p
	}
	if s.TopK > 0 {
		ranked = ranked[:min(s.TopK, len(ranked))]
	}
	p, ahead := softmax(), 0.0
	for i, id := range ranked {
		if s.TopP > 0 && ahead >= s.TopP || p[id] < s.MinP*p[ranked[0]] {
			ranked = ranked[:i]
			break
		}
		ahead += p[id]
	}
	return softmax()
}

func randomLogits(random *rand.Rand, n int, spread float64) []float32 {
	logits := make([]float32, n)
	for i := range logits {
		logits[i] = float32(math.Round(random.NormFloat64()*spread*8) / 8) // with ties
	}
	return logits
}

func TestSamplesFollowTheSoftmax(t *testing.T) {
	const draws = 40000
	logits := randomLogits(rand.New(rand.NewPCG(1, 1)), 12, 1)
	var sampler Sampler
	for _, s := range []Settings{
		{Temperature: 1}, {Temperature: 0.6, Seed: 1}, {Temperature: 2, TopK: 5}, {Temperature: 1, TopP: 0.7},
		{Temperature: 1, MinP: 0.2}, {Temperature: 1.5, TopK: 9, TopP: 0.9, MinP: 0.05},
	} {
		for _, varySeed := range []bool{false, true} {
			counts := make([]float64, len(logits))
			for draw := range draws {
				position := draw
				if varySeed {
					s.Seed, position = uint64(draw), 3
				}
				token, _ := sampler.Choose(logits, s, position)
				counts[token]++
			}
			chiSquare := 0.0
			for id, p := range distribution(logits, s) {
				if p == 0 {
					require.Zero(t, counts[id], "%+v", s)
					continue
				}
				excess := counts[id] - p*draws
				chiSquare += excess * excess / (p * draws)
			}
			require.Less(t, chiSquare, 31.3, "%+v", s) // the 0.1% point of 11 degrees of freedom
		}
	}
}

func TestShortcutsChooseWhatTheDefinitionDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	var sampler Sampler
	for position := range 3000 {
		logits := randomLogits(random, 1+random.IntN(300), 6*random.Float64())
		s := Settings{
			Temperature: 0.05 + 2*random.Float64(), Seed: random.Uint64(), TopK: random.IntN(2) * random.IntN(40),
			TopP: float64(random.IntN(2)) * random.Float64(), MinP: float64(random.IntN(2)) * random.Float64() / 4,
		}
		want, best := -1, math.Inf(-1)
		for id, p := range distribution(logits, s) {
			if score := float64(logits[id])/s.Temperature + Gumbel(s.Seed, position, int32(id)); p > 0 && score > best {
				want, best = id, score
			}
		}
		got, ok := sampler.Choose(logits, s, position)
		require.True(t, ok)
		require.EqualValues(t, want, got, "%+v", s)
	}
}

func TestOddLogits(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	var sampler Sampler
	for _, s := range []Settings{{}, {Temperature: 1}, {Temperature: 5e-324, TopP: 0.5}, {Temperature: 1e38, TopK: 2, MinP: 1}} {
		for want, logits := range [][]float32{{3, nan, -inf}, {nan, -90, -inf, nan, nan}, {0, 1, inf, inf}} {
			got, ok := sampler.Choose(logits, s, 0)
			require.True(t, ok)
			require.EqualValues(t, want, got, "%+v", s)
		}
		_, ok := sampler.Choose([]float32{nan, -inf}, s, 0)
		require.False(t, ok)
	}
	tie, _ := Argmax([]float32{1, 2, 2, 0, 2, 2})
	require.EqualValues(t, 1, tie)
}

func TestLogSumExp(t *testing.T) {
	logits, total := randomLogits(rand.New(rand.NewPCG(3, 3)), 5000, 4), 0.0
	for _, logit := range logits {
		total += math.Exp(float64(logit))
	}
	require.InDelta(t, math.Log(total), LogSumExp(logits), 2e-7)
}

func TestPenalties(t *testing.T) {
	p := Penalties{Repetition: 2, Presence: 0.5, Frequency: 0.25}
	p.Start([]int32{0, 1})
	for _, token := range []int32{1, 2, 2} {
		p.Add(token)
	}
	logits := []float32{4, -1, 6, 8}
	p.Apply(logits)
	require.Equal(t, []float32{4. / 2, -1*2 - 0.5 - 0.25, 6./2 - 0.5 - 2*0.25, 8}, logits)
}

func TestABiasComesBeforeThePenalties(t *testing.T) {
	p := Penalties{Bias: map[int32]float32{0: -6, 1: 3, 3: 1}, Repetition: 2, Frequency: 0.25}
	p.Start([]int32{0})
	p.Add(1)
	logits := []float32{4, -1, 6, 8}
	p.Apply(logits)
	require.Equal(t, []float32{(4 - 6) * 2, (-1+3)/2 - 0.25, 6, 9}, logits)
	require.ElementsMatch(t, []Edit{{1, 3, 2, 0.5}, {2, 0, 2, 0.5}}, p.AppendGuessed(nil, []int32{2, 1, 2}))
}

func BenchmarkChoose(b *testing.B) {
	logits := randomLogits(rand.New(rand.NewPCG(4, 4)), 151936, 2)
	logits[1000] = 16
	for name, s := range map[string]Settings{
		"greedy": {}, "temperature": {Temperature: 1}, "top-k": {Temperature: 1, TopK: 20, TopP: 0.95}, "top-p": {Temperature: 1, TopP: 0.95},
	} {
		b.Run(name, func(b *testing.B) {
			var sampler Sampler
			for position := 0; b.Loop(); position++ {
				sampler.Choose(logits, s, position)
			}
		})
	}
}
