package dflash

import (
	"math"
	"slices"

	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/sample"
)

// selector is DFlash2's choice among a row's best tokens. With h the row, it scores candidate b as
//
//	logit[b] + ⟨predecessor[previous token] ⊙ projection·h, successor[b]⟩
type selector struct {
	predecessor, successor backend.Matrix
	projection             layers.Linear
	width                  int
}

func loadSelector(w load.Scope, c *config) *selector {
	if c.SelectorRank == 0 {
		return nil
	}
	codebook := func(name string) backend.Matrix {
		if w.Has(name + ".weight") {
			name += ".weight"
		}
		return vocab.PackRows(w, w.Tensor(name, c.Vocabulary, c.SelectorRank), c.Vocabulary)
	}
	return &selector{
		predecessor: codebook("predecessor_codebook"),
		successor:   codebook("successor_codebook"),
		projection:  w.Linear(c.Hidden, false, load.Part{Name: "hidden_projection", Out: c.SelectorRank}),
		width:       c.SelectorWidth,
	}
}

// rescore changes the candidates' log-probabilities in place. Together they keep the probability that they had.
func (s *selector) rescore(p *layers.Pass, best sample.Ranking, h, previous backend.Tensor) error {
	queries, err := p.Read(concatenate(p, p.LookUp(s.predecessor, previous), s.projection.Apply(p, h, backend.Norm{})))
	if err != nil {
		return err
	}
	successors, err := p.Read(p.LookUp(s.successor, p.Ints(best.Tokens)))
	if err != nil {
		return err
	}
	_, rank := s.successor.Shape()
	for row := range h.Rows {
		_, scores := best.Row(row, best.Width)
		query, before := queries[row*2*rank:], logSumExp(scores)
		for i := range scores {
			for r, successor := range successors[(row*best.Width+i)*rank:][:rank] {
				scores[i] += query[r] * query[rank+r] * successor
			}
		}
		excess := logSumExp(scores) - before
		for i := range scores {
			scores[i] -= excess
		}
	}
	return nil
}

func logSumExp(values []float32) float32 {
	largest, sum := slices.Max(values), 0.0
	for _, value := range values {
		sum += math.Exp(float64(value - largest))
	}
	return largest + float32(math.Log(sum))
}
