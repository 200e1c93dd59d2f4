package bench_test

import (
	"flag"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

var (
	modelName = flag.String("model", "HuggingFaceTB/SmolLM2-360M-Instruct", "the model of BenchmarkDivergence")
	textFile  = flag.String("text", "", "the text of BenchmarkDivergence")
)

// As in llama-perplexity, a text is cut into chunks, and the second half of each is scored but for its last token.
const chunkTokens = 512

// BenchmarkDivergence reports the mean KL divergence of each quantised format's predictions from BF16's.
func BenchmarkDivergence(b *testing.B) {
	if *textFile == "" {
		b.Skip("needs -args -text FILE")
	}
	text, err := os.ReadFile(*textFile)
	require.NoError(b, err)
	open := func(quant models.Quant) *specdec.Model {
		model, err := specdec.OpenModel(b.Context(), *modelName, specdec.Options{Quant: quant})
		require.NoError(b, err)
		b.Cleanup(func() { require.NoError(b, model.Close()) })
		return model
	}
	base, others := open(models.BF16), []*specdec.Model{open(models.Q8), open(models.Q4)}
	tokens, vocabulary := base.Tokenizer.Encode(string(text)), base.Target.Info().Vocabulary
	sums, scored := make([]float64, len(others)), 0
	for ; len(tokens) >= chunkTokens; tokens = tokens[chunkTokens:] {
		want := predict(b, base.Target, tokens)
		scored += len(want) / vocabulary
		for i, other := range others {
			got := predict(b, other.Target, tokens)
			for row := 0; row < len(want); row += vocabulary {
				sums[i] += divergence(want[row:row+vocabulary], got[row:row+vocabulary])
			}
		}
	}
	require.Positive(b, scored, "the text is shorter than a chunk")
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(scored), "positions")
	for i, other := range others {
		b.ReportMetric(1000*sums[i]/float64(scored), string(other.Quant)+"-millinats")
	}
}

func predict(b *testing.B, model target.Target, tokens []int32) []float32 {
	sequence, err := model.NewSequence()
	require.NoError(b, err)
	defer sequence.Close()
	var pass target.Pass
	for i, token := range tokens[:chunkTokens-1] {
		pass.Rows = append(pass.Rows, target.Row{Sequence: sequence, Token: token, Position: i, Parent: i - 1})
		if i >= chunkTokens/2 {
			pass.Logits = append(pass.Logits, i)
		}
	}
	out, err := model.Forward(b.Context(), pass)
	require.NoError(b, err)
	return out.Logits
}

// divergence is KL(softmax(p) ‖ softmax(q)).
func divergence(p, q []float32) (sum float64) {
	normP, normQ := logSumExp(p), logSumExp(q)
	for i := range p {
		logP := float64(p[i]) - normP
		sum += math.Exp(logP) * (logP - float64(q[i]) + normQ)
	}
	return sum
}

func logSumExp(logits []float32) float64 {
	top, sum := float64(slices.Max(logits)), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit) - top)
	}
	return top + math.Log(sum)
}
