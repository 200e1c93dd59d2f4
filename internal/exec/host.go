package exec

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/target"
)

// host runs any target through its Forward, which has ended when it returns.
type host struct {
	target target.Target
	result hostResult
}

func (h *host) Traits() Traits { return Traits{PrefillRows: defaultPrefillRows} }

func (h *host) Warming() bool { return false }

func (h *host) Close() {}

func (h *host) Start(ctx context.Context, b Batch) (Result, error) {
	if b.After != nil || b.Hidden.Len() > 0 {
		return nil, errors.New("only a built-in model takes its rows from an unfinished pass or from hidden states")
	}
	out, err := h.target.Forward(ctx, b.Pass)
	if err != nil {
		return nil, err
	}
	r := &h.result
	if len(out.Logits) != len(b.Logits)*r.vocabulary {
		return nil, fmt.Errorf("the target gave %d logits for %d rows with a vocabulary of %d", len(out.Logits), len(b.Logits), r.vocabulary)
	}
	r.out = out
	r.draws.keep(&b)
	return r, nil
}

type hostResult struct {
	out        target.Output
	vocabulary int
	draws      draws
	ranking    sample.Ranking
	score      Score
}

func (r *hostResult) Wait() error { return nil }

func (r *hostResult) row(index int) []float32 {
	return r.out.Logits[index*r.vocabulary:][:r.vocabulary]
}

func (r *hostResult) Token(index int) (int32, error) { return r.draws.choose(index, r.row(index)) }

func (r *hostResult) Score(index int, token int32, alternatives int) (*Score, error) {
	return r.score.fromLogits(r.row(index), token, alternatives), nil
}

func (r *hostResult) Logits(index int) ([]float32, error) { return r.row(index), nil }

func (r *hostResult) TopK(k, among int) (sample.Ranking, error) {
	r.ranking.Reset(min(k, among))
	for logits := range slices.Chunk(r.out.Logits, r.vocabulary) {
		r.ranking.Add(logits[:among])
	}
	return r.ranking, nil
}

func (r *hostResult) Captures() capture.States { return r.out.Captures }

func (r *hostResult) CapturesErr() error { return nil }
