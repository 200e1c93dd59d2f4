package dflash

import (
	"slices"

	"github.com/specdec/specdec/draft/internal/lattice"
	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/sample"
)

// A selector rescores each row's few best tokens, its candidates, for the token before them. The tokens that can
// come before are the last row's candidates, so one read brings all that any tree needs.
type selector interface {
	// width is the number of candidates in a row.
	width() int
	// prepare takes the rows, and columns with width candidates and width possible predecessors for each.
	prepare(p *layers.Pass, hidden, candidates, predecessors backend.Tensor) error
	// rescore changes the log-probabilities of a row's candidates, up to a constant, for one of its predecessors.
	rescore(scores []float32, row, predecessor int)
}

// A selection is the state of a draft with a selector.
type selection struct {
	best    sample.Ranking
	scores  []float32
	choices []lattice.Choice
	grower  lattice.Grower
}

// prepareSelector takes as many hidden rows for each job. If text is given, it has the one predecessor of each row.
func (d *Drafter) prepareSelector(hidden backend.Tensor, text []int32) error {
	p, depth, best := &d.pass, hidden.Rows/len(d.jobs), &d.selection.best
	best.Reset(0)
	err := d.byHead(hidden, func(jobs []job, hidden backend.Tensor) error {
		part, err := d.best(jobs, hidden, d.heads.selector.width())
		best.Tokens, best.LogProbs, best.Width = append(best.Tokens, part.Tokens...), append(best.LogProbs, part.LogProbs...), part.Width
		return err
	})
	if err != nil {
		return err
	}
	d.ints = append(d.ints[:0], best.Tokens...)
	for row := range hidden.Rows {
		for i := range best.Width {
			switch {
			case text != nil:
				d.ints = append(d.ints, text[row])
			case row%depth == 0:
				d.ints = append(d.ints, d.jobs[row/depth].Anchor)
			default:
				d.ints = append(d.ints, best.Tokens[(row-1)*best.Width+i])
			}
		}
	}
	both, n := p.Ints(d.ints), len(best.Tokens)
	return d.heads.selector.prepare(p, hidden, both.Slice(0, n), both.Slice(n, n))
}

// selected returns a row's candidates and their log-probabilities after a predecessor. Together they keep the
// probability that they had. The scores last until the next call.
func (d *Drafter) selected(row, predecessor int) (tokens []int32, scores []float32) {
	s := &d.selection
	tokens, before := s.best.Row(row, s.best.Width)
	s.scores = append(s.scores[:0], before...)
	d.heads.selector.rescore(s.scores, row, predecessor)
	excess := float32(sample.LogSumExp(s.scores) - sample.LogSumExp(before))
	for i := range s.scores {
		s.scores[i] -= excess
	}
	return tokens, s.scores
}

// growSelected gives each job the likeliest tree over its candidates. Only the parents in it are rescored.
func (d *Drafter) growSelected(hidden backend.Tensor) error {
	if err := d.prepareSelector(hidden, nil); err != nil {
		return err
	}
	s := &d.selection
	for i, j := range d.jobs {
		j.Depth, s.choices = d.depth(j.Request), s.choices[:0]
		s.grower.Grow(j.Request, func(parent lattice.Choice, _, depth int) []lattice.Choice {
			first := len(s.choices)
			tokens, scores := d.selected(i*hidden.Rows/len(d.jobs)+depth, parent.Next)
			for place, token := range tokens {
				s.choices = append(s.choices, lattice.Choice{Token: token, Chance: float64(scores[place]), Next: place})
			}
			lattice.Weigh(s.choices[first:], j.Noise, j.Position+depth+1, false)
			return slices.Clip(s.choices[first:])
		})
	}
	return nil
}

// A sheet is a tensor on the host.
type sheet struct {
	values []float32
	cols   int
}

func readSheet(p *layers.Pass, t backend.Tensor) (sheet, error) {
	values, err := p.Read(t)
	return sheet{values, t.Cols}, err
}

// at returns n columns of a row, from first on.
func (s sheet) at(row, first, n int) []float32 { return s.values[row*s.cols+first:][:n] }

// codebooks is DFlash2's selector. With h the row, it scores candidate b after token a as
//
//	logit[b] + ⟨predecessor[a] ⊙ projection·h, successor[b]⟩
type codebooks struct {
	predecessor, successor backend.Matrix
	projection             layers.Linear
	candidates             int

	rows, codes sheet
	query       []float32
}

func loadCodebooks(w load.Scope, c *config) *codebooks {
	codebook := func(name string) backend.Matrix {
		if w.Has(name + ".weight") {
			name += ".weight"
		}
		return vocab.PackRows(w, w.Tensor(name, c.Vocabulary, c.SelectorRank), c.Vocabulary)
	}
	return &codebooks{
		predecessor: codebook("predecessor_codebook"),
		successor:   codebook("successor_codebook"),
		projection:  w.Linear(c.Hidden, false, load.Part{Name: "hidden_projection", Out: c.SelectorRank}),
		candidates:  c.SelectorWidth,
		query:       make([]float32, c.SelectorRank),
	}
}

func (s *codebooks) width() int { return s.candidates }

func (s *codebooks) prepare(p *layers.Pass, hidden, candidates, predecessors backend.Tensor) (err error) {
	codes := concatenate(p, p.LookUp(s.predecessor, predecessors), p.LookUp(s.successor, candidates))
	if s.rows, err = readSheet(p, s.projection.Apply(p, hidden, backend.Norm{})); err == nil {
		s.codes, err = readSheet(p, codes)
	}
	return err
}

func (s *codebooks) rescore(scores []float32, row, predecessor int) {
	rank, first := len(s.query), row*len(scores)
	copy(s.query, s.codes.at(first+predecessor, 0, rank))
	for r := range rank {
		s.query[r] *= s.rows.values[row*rank+r]
	}
	for i := range scores {
		scores[i] += dot(s.query, s.codes.at(first+i, rank, rank))
	}
}
