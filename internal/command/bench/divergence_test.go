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
	"github.com/specdec/specdec/cuda"
	"github.com/specdec/specdec/internal/sample"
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

// A scorer compares predictions of a text with those that it was given first.
type scorer struct {
	*testing.B
	tokens []int32
	want   [][]float32
}

func newScorer(b *testing.B, reference models.Quant) *scorer {
	if *textFile == "" {
		b.Skip("needs -args -text FILE")
	}
	s := &scorer{B: b}
	s.want = s.predictions(*modelName, specdec.Options{Quant: reference})
	require.NotEmpty(b, s.want, "the text is shorter than a chunk")
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(s.want)), "positions")
	return s
}

func (s *scorer) predictions(name string, options specdec.Options) (logits [][]float32) {
	model, err := specdec.OpenModel(s.Context(), name, options)
	require.NoError(s, err)
	defer model.Close()
	if s.tokens == nil {
		text, err := os.ReadFile(*textFile)
		require.NoError(s, err)
		s.tokens = model.Tokenizer.Encode(string(text))
	}
	for i := range min(*chunks, len(s.tokens)/chunkTokens) {
		logits = slices.AppendSeq(logits, slices.Chunk(predict(s.B, model.Target, s.tokens[i*chunkTokens:]), model.Target.Info().Vocabulary))
	}
	return logits
}

func (s *scorer) report(label, name string, options specdec.Options) {
	var sum, same float64
	for i, got := range s.predictions(name, options) {
		sum += divergence(s.want[i], got)
		if best, _ := sample.Argmax(got); s.want[i][best] == slices.Max(s.want[i]) {
			same++
		}
	}
	s.ReportMetric(1000*sum/float64(len(s.want)), label+"-millinats")
	s.ReportMetric(100*same/float64(len(s.want)), label+"-%same")
}

// BenchmarkDivergence reports the mean KL divergence of each quantised format's predictions from BF16's, and how
// often the best token is the same.
func BenchmarkDivergence(b *testing.B) {
	s := newScorer(b, models.BF16)
	if *files == "" {
		s.report("q8", *modelName, specdec.Options{Quant: models.Q8})
		s.report("q4", *modelName, specdec.Options{Quant: models.Q4})
		return
	}
	for file := range strings.SplitSeq(*files, ",") {
		s.report(filepath.Base(file), file, specdec.Options{})
	}
}

// BenchmarkCUDAAgainstFloat32 does that for a model as it is stored on a card, against its weights in F32 on the CPU.
func BenchmarkCUDAAgainstFloat32(b *testing.B) {
	open := func(options cuda.Options) specdec.Options {
		device, err := cuda.New(options)
		if err != nil {
			b.Skip(err)
		}
		b.Cleanup(func() { require.NoError(b, device.Close()) })
		return specdec.Options{Device: device}
	}
	usual, small := open(cuda.Options{}), open(cuda.Options{QuantisedCache: true})
	s := newScorer(b, models.F32)
	s.report("cuda", *modelName, usual)
	s.report("8-bit-cache", *modelName, small)
	for _, usual.Quant = range []models.Quant{models.F32, models.FP8} {
		s.report(string(usual.Quant), *modelName, usual)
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
