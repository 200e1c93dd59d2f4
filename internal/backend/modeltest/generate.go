package modeltest

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// generate also returns the logits from which each token was chosen.
func generate(t *testing.T, model *specdec.Model, drafter draft.Drafter, request specdec.Request) (*specdec.Result, []float32) {
	engine, err := specdec.NewEngine(model, drafter, specdec.Options{PrefixBytes: -1})
	require.NoError(t, err)
	defer engine.Close()
	var all []float32
	request.IgnoreEnd, request.Sampling = true, specdec.Sampling{Temperature: 1, Seed: 7}
	request.Sampling.Processor = func(_ []int32, logits []float32) error {
		all = append(all, logits...)
		return nil
	}
	result, err := engine.Complete(t.Context(), request)
	require.NoError(t, err)
	return result, all
}

func compareWithPlain(t *testing.T, model *specdec.Model, small bool) {
	request := specdec.Request{Tokens: []int32{5, 81, 17}, MaxTokens: 80} // past a page, and so past every window
	if small {
		request.MaxTokens = 8
	}
	plain, want := generate(t, model, nil, request)
	for _, request.Speculation = range []specdec.Speculation{{Block: 4}, {Tree: 7}} {
		got, logits := generate(t, model, &oracle{text: slices.Concat(request.Tokens, plain.Tokens)}, request)
		require.Equal(t, plain.Tokens, got.Tokens, "%+v", request.Speculation)
		require.Equal(t, want, logits, "%+v", request.Speculation)
		require.Positive(t, got.Stats.Accepted)
		require.Less(t, got.Stats.Accepted, got.Stats.Drafted)
	}
}

// An oracle knows the text, and goes wrong at another depth in each round. In a tree, a wrong sibling comes before
// each guess, so that accepted rows have to move.
type oracle struct {
	text   []int32
	rounds int
}

func (o *oracle) Info() draft.Info                     { return draft.Info{Name: "oracle", Block: 4} }
func (o *oracle) NewSession() (draft.Session, error)   { return o, nil }
func (o *oracle) Commit([]int32, capture.States) error { return nil }
func (o *oracle) Close()                               {}

func (o *oracle) Propose(_ context.Context, requests []draft.Request) error {
	for _, r := range requests {
		o.rounds++
		parent, future := draft.Anchor, o.text[r.Position+1:]
		for depth, token := range future[:min(len(future), 3)] {
			if depth == (o.rounds+1)%4 {
				token ^= 1
			}
			if r.Branch {
				r.Tree.Add(token^2, parent, 0)
			}
			parent = r.Tree.Add(token, parent, 0)
		}
	}
	return nil
}

// drafterDir has the packages whose testdata has a small drafter of each dialect.
func drafterDir() string { return filepath.Join(fixture.Dir(""), "..", "..", "..", "draft") }

func drafters(t *testing.T, small bool) (names []string) {
	if small {
		return []string{"dflash/zlab-sliding", "dflash/zlab-dflash2", "dflash/speculators-dspark", "dflash/dspine", "stepwise/speculators-3.1", "stepwise/mtp", "assistant/assistant"}
	}
	configs, err := filepath.Glob(filepath.Join(drafterDir(), "*", "testdata", "*", "config.json"))
	require.NoError(t, err)
	for _, config := range configs {
		parts := strings.Split(filepath.ToSlash(config), "/")
		names = append(names, parts[len(parts)-4]+"/"+parts[len(parts)-2])
	}
	require.NotEmpty(t, names)
	return names
}

// A recorder keeps a drafter's guesses.
type recorder struct {
	draft.Drafter
	guesses []int32
	chances []float32
}

func (r *recorder) Propose(ctx context.Context, requests []draft.Request) error {
	err := r.Drafter.Propose(ctx, requests)
	for _, node := range requests[0].Tree.Nodes {
		r.guesses, r.chances = append(r.guesses, node.Token), append(r.chances, node.Chance)
	}
	return err
}

// compareDrafts relies on the CPU's drafts being tested against each dialect's own implementation.
func compareDrafts(t *testing.T, device *target.Device, name string) {
	record := func(device *target.Device) *recorder {
		kind, dialect, _ := strings.Cut(name, "/")
		targets := map[string]string{"mtp": "qwen35", "mtp-moe": "qwen35moe", "assistant": "gemma4"}
		model := openModel(t, device, cmp.Or(targets[dialect], "qwen3"), models.F32)
		drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: filepath.Join(drafterDir(), kind, "testdata", dialect)})
		require.NoError(t, err)
		r := &recorder{Drafter: drafter}
		generate(t, model, r, specdec.Request{Tokens: []int32{5, 81, 17, 230, 9}, MaxTokens: 5, Speculation: specdec.Speculation{Tree: 6}})
		return r
	}
	want, got := record(nil), record(device)
	require.NotEmpty(t, want.guesses)
	require.Equal(t, want.guesses, got.guesses)
	require.Less(t, fixture.RelativeError(got.chances, want.chances), 1e-3)
}
