package main

import (
	"cmp"
	"crypto/rand"
	"flag"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/eval"
)

var (
	pairSuites = flag.String("suites", "", "files of prompts for BenchmarkPair, with commas between")
	pairModel  = flag.String("model", defaultModel, "its target")
	pairLimit  = flag.Int("limit", 20, "how many prompts of each it takes")
	pairQuant  = flag.String("quant", "", "the format of its weights, if not as stored")
	pairTrees  = flag.Bool("trees", false, "whether it also times fixed trees")
	pairDrafts = flag.String("drafts", "", "folders of other drafters that it times, with commas between")
)

// A contender is one way to decode, and what it has done on a suite.
type contender struct {
	name         string
	flags        draftFlags
	engine       *specdec.Engine
	tokens       int
	rounds       int
	total, draft time.Duration
}

// BenchmarkPair times a model and its default drafter as generate runs them: greedy, 256 tokens, first turns.
// The settings take turns on each prompt, and must give the same tokens. Each prompt has its own salt, since only the
// default drafter would remember earlier answers.
func BenchmarkPair(b *testing.B) {
	if *pairSuites == "" {
		b.Skip("give -args -suites FILE,FILE")
	}
	flags := modelFlags{Model: *pairModel, Device: "cpu", Quant: *pairQuant, Threads: 2}
	model, err := flags.open(b.Context(), &console{stderr: io.Discard})
	require.NoError(b, err)
	defer model.Close()
	model.options.PrefixBytes = -1
	for path := range strings.SplitSeq(*pairSuites, ",") {
		suite, err := eval.ReadSuite(path, eval.SuiteOptions{Limit: *pairLimit})
		require.NoError(b, err)
		b.Run(suite.Name, func(b *testing.B) {
			contenders := openContenders(b, model)
			for b.Loop() {
				for i, prompt := range suite.Prompts {
					text := strings.Replace(cmp.Or(suite.Wrapper, "{prompt}"), "{prompt}", prompt.Turns[0], 1)
					race(b, slices.Concat(contenders[i%len(contenders):], contenders[:i%len(contenders)]),
						specdec.Request{Messages: prompt.History, Prompt: text, MaxTokens: 256, CacheSalt: rand.Text()})
				}
			}
			for _, c := range contenders {
				b.ReportMetric(float64(c.tokens)/c.total.Seconds(), c.name+"-tokens/s")
				if c.flags.Draft != specdec.DraftNone {
					b.ReportMetric(float64(c.tokens)/float64(c.rounds), c.name+"-tokens/round")
					b.ReportMetric(100*c.draft.Seconds()/c.total.Seconds(), c.name+"-draft%")
				}
			}
		})
	}
}

func openContenders(b *testing.B, model *loaded) []*contender {
	contenders := []*contender{
		{name: "plain", flags: draftFlags{Draft: specdec.DraftNone}},
		{name: "block16", flags: draftFlags{Draft: specdec.DraftAuto, Block: new(16)}},
		{name: "default", flags: draftFlags{Draft: specdec.DraftAuto}},
	}
	if *pairTrees {
		for name, rows := range map[string]int{"tree4": 4, "tree8": 8, "tree16": 16} {
			contenders = append(contenders, &contender{name: name, flags: draftFlags{Draft: specdec.DraftAuto, Tree: &rows}})
		}
	}
	for folder := range strings.FieldsFuncSeq(*pairDrafts, func(r rune) bool { return r == ',' }) {
		contenders = append(contenders, &contender{name: filepath.Base(folder), flags: draftFlags{Draft: folder}})
	}
	for _, c := range contenders {
		var err error
		c.engine, err = model.openEngine(b.Context(), c.flags)
		require.NoError(b, err)
		b.Cleanup(func() { require.NoError(b, c.engine.Close()) })
	}
	return contenders
}

func race(b *testing.B, contenders []*contender, request specdec.Request) {
	var first []int32
	for _, c := range contenders {
		request.Speculation = c.flags.speculation(0)
		result, err := c.engine.Complete(b.Context(), request)
		require.NoError(b, err)
		if first == nil {
			first = result.Tokens
		}
		require.Equal(b, first, result.Tokens)
		s := result.Stats
		c.tokens, c.rounds, c.total, c.draft = c.tokens+s.Rounds+s.Accepted, c.rounds+s.Rounds, c.total+s.Decode, c.draft+s.Draft
	}
}
