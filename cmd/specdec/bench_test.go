package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/fixture"
)

func runBench(t *testing.T, arguments ...string) (code int, stdout, stderr string) {
	o := execute(t.Context(), "", append([]string{"bench", "--device", "cpu"}, arguments...)...)
	return o.code, o.stdout, o.stderr
}

func TestBenchPrintsOneObjectForAShapeOrAModel(t *testing.T) {
	for _, what := range [][]string{{"--shape", "smollm2-135m", "--quant", "q4"}, {"--model", fixture.Dir("qwen35")}} {
		code, stdout, stderr := runBench(t, append(what, "--rows", "2,1", "--context", "3", "--runs", "1", "--draft", "none", "--json")...)
		require.Zero(t, code, stderr)
		var report struct {
			ReadGBPS    float64 `json:"read_gbps"`
			WeightBytes int     `json:"weight_bytes"`
			Passes      []map[string]float64
		}
		require.NoError(t, json.Unmarshal([]byte(stdout), &report))
		assert.Positive(t, report.ReadGBPS)
		assert.Positive(t, report.WeightBytes)
		require.Len(t, report.Passes, 2)
		assert.Equal(t, []float64{2, 1}, []float64{report.Passes[0]["rows"], report.Passes[1]["rows"]})
		assert.Positive(t, report.Passes[0]["ms"])
	}
}

func TestBenchRefusesSenselessFlags(t *testing.T) {
	for flags, cause := range map[string]string{
		"--shape gpt-9":                  "qwen3-4b",
		"--shape qwen3-4b --model x":     "not both",
		"--shape qwen3-4b --draft ngram": "auto or none",
		"--rows 0":                       "from 1 to 512",
		"--rows 1,100000":                "from 1 to 512",
		"--rows one":                     "--rows",
		"--context -1":                   "context must not be negative",
		"--prefill 99999":                "from 0 to 65536",
		"--runs 0":                       "from 1 to 1000",
	} {
		code, stdout, stderr := runBench(t, strings.Fields(flags)...)
		assert.Equal(t, exitUsage, code, flags)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, cause)
		assert.Equal(t, 1, strings.Count(stderr, "\n"), stderr)
	}
}
