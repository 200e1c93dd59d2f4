package specdec_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/backend/gputest"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/toy"
	"github.com/specdec/specdec/models"
)

func TestRequestsThatComeAndGoOnAGPUGetThePlainText(t *testing.T) {
	for seed := range uint64(20) {
		name := []string{"qwen3", "qwen35", "qwen3-sliding", "qwen3"}[seed%4]
		draftName := []string{"none", "recycle", fixture.Dir(name), "ngram", blockDrafter}[seed%5]
		if draftName == blockDrafter {
			name = "qwen3"
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			model := openFixture(t, name, specdec.Options{Device: gputest.New(t).Device(), Quant: models.F32, Rollback: []cache.Policy{cache.Replay, cache.Reset}[seed/10]})
			drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: draftName, Lookup: true, Rollback: []cache.Policy{cache.Replay, cache.Reset}[seed/10]})
			require.NoError(t, err)
			d, err := specdec.NewDecoder(model, drafter, specdec.Options{PrefillRows: 24})
			require.NoError(t, err)
			defer d.Close()
			plain, err := specdec.NewDecoder(model, nil, cold)
			require.NoError(t, err)
			defer plain.Close()
			type run struct {
				g   *specdec.Generation
				r   specdec.Request
				got []int32
			}
			var running []*run
			texts := [][]int32{{1, 2, 3}}
			for range 300 {
				if len(running) < 3 && (len(running) == 0 || random.IntN(15) == 0) {
					p := append([]int32{}, texts[random.IntN(len(texts))]...)
					for range random.IntN(3) {
						p = append(p, random.Int32N(290))
					}
					r := specdec.Request{Tokens: p, MaxTokens: 1 + random.IntN(50), CacheSalt: fmt.Sprint(random.IntN(2))}
					switch random.IntN(8) {
					case 0:
						r.Speculation.Tree = 5
					case 1:
						r.Speculation.Block = 1
					case 2:
						r.Stop = []string{"e", "a", "t"}
					case 3:
						r.Sampling.Processor = func(a []int32, _ []float32) error {
							if len(a) > 3 {
								return errors.New("own")
							}
							return nil
						}
					}
					g, err := d.Start(r)
					require.NoError(t, err)
					running = append(running, &run{g: g, r: r})
				}
				require.NoError(t, d.Round(t.Context()))
				var left []*run
				for _, x := range running {
					if random.IntN(40) == 0 {
						x.g.Close()
					}
					chunk, err := x.g.Take()
					if err != nil && !errors.Is(err, specdec.ErrClosed) {
						require.ErrorContains(t, err, "own")
					}
					for _, k := range chunk.Tokens {
						x.got = append(x.got, k.ID)
					}
					if !x.g.Done() {
						left = append(left, x)
						continue
					}
					x.r.Sampling.Processor, x.r.Logprobs, x.r.MaxTokens = nil, true, max(len(x.got), 1)
					g, err := plain.Start(x.r)
					require.NoError(t, err)
					for !g.Done() {
						require.NoError(t, plain.Round(t.Context()))
					}
					want, err := g.Take()
					require.NoError(t, err)
					if len(x.got) > 0 {
						require.Equal(t, want.Result.Tokens, x.got)
					}
					if text := append(append([]int32{}, x.r.Tokens...), x.got...); len(text) < 120 {
						texts = append(texts, text)
					}
				}
				running = left
			}
		})
	}
}

type panicky struct{ inEnd bool }

func (panicky) Info() draft.Info                               { return draft.Info{Name: "p", Block: 2} }
func (p panicky) NewSession() (draft.Session, error)           { return &p, nil }
func (panicky) Propose(context.Context, []draft.Request) error { return nil }
func (*panicky) Commit([]int32, capture.States) error          { return nil }
func (*panicky) Close()                                        {}
func (p *panicky) End() {
	if p.inEnd {
		panic("end")
	}
}
func (*panicky) Begin(s draft.Scope) {
	if s.Salt == "bad" {
		panic("begin")
	}
}

func TestAPanicInBeginEndsItsRequest(t *testing.T) {
	engine := newEngine(t, openFixture(t, "qwen3", specdec.Options{}), panicky{}, cold)
	var calls atomic.Int32
	_, err := engine.Complete(t.Context(), specdec.Request{Tokens: []int32{1}, CacheSalt: "bad", IgnoreEnd: true,
		Sampling: specdec.Sampling{Processor: func([]int32, []float32) error { calls.Add(1); return nil }}})
	require.Error(t, err)
	before := calls.Load()
	complete(t, engine, specdec.Request{Tokens: []int32{1}, MaxTokens: 20, IgnoreEnd: true})
	assert.Equal(t, before, calls.Load())
}

func TestAPanicInEndSparesTheEngine(t *testing.T) {
	engine := newEngine(t, &specdec.Model{Target: toy.NewTarget(40)}, panicky{inEnd: true}, cold)
	for range engine.Generate(t.Context(), endless) {
		break
	}
	require.Len(t, complete(t, engine, specdec.Request{Tokens: []int32{1}, MaxTokens: 5}).Tokens, 5)
}
