package bench_test

import (
	"flag"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

var (
	modelName = flag.String("model", "HuggingFaceTB/SmolLM2-360M-Instruct", "the model of BenchmarkDivergence")
	textFile  = flag.String("text", "", "the text of BenchmarkDivergence")
	chunks    = flag.Int("chunks", math.MaxInt32, "the most chunks of that text to score")
	files     = flag.String("files", "", "quantised forms of the model, separated by commas, to score in place of q8 and q4")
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
	var tokens []int32
	predictions := func(name string, quant models.Quant) (logits [][]float32) {
		model, err := specdec.OpenModel(b.Context(), name, specdec.Options{Quant: quant})
		require.NoError(b, err)
		defer model.Close()
		if tokens == nil {
			tokens = model.Tokenizer.Encode(string(text))
		}
		for i := range min(*chunks, len(tokens)/chunkTokens) {
			logits = slices.AppendSeq(logits, slices.Chunk(predict(b, model.Target, tokens[i*chunkTokens:]), model.Target.Info().Vocabulary))
		}
		return logits
	}
	want := predictions(*modelName, models.BF16)
	require.NotEmpty(b, want, "the text is shorter than a chunk")
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(want)), "positions")
	report := func(label string, got [][]float32) {
		var sum float64
		for i := range want {
			sum += divergence(want[i], got[i])
		}
		b.ReportMetric(1000*sum/float64(len(want)), label+"-millinats")
	}
	if *files == "" {
		report("q8", predictions(*modelName, models.Q8))
		report("q4", predictions(*modelName, models.Q4))
		return
	}
	for file := range strings.SplitSeq(*files, ",") {
		report(filepath.Base(file), predictions(file, models.Stored))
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
	return slices.Clone(out.Logits)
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
