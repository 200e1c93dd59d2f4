package dflash

import (
	"math"

	"github.com/specdec/specdec/draft/internal/beam"
	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/sample"
)

// A shortlist spares two thirds of the head and of a bias, which are most of a small drafter's cost on a CPU.
// Tokenizers number their tokens by frequency, so the first third are common, and a rare token that is coming has
// nearly always come before. Only those two kinds get logits.
type shortlist struct {
	head, bias listed
	size       int          // the number of common tokens
	columns    vocab.Tables // the token of each column of a walk's logits
	rare       []float32    // scratch for the rare tokens' logits
}

// A listed matrix has a row for each token.
type listed struct{ whole, common backend.Matrix }

// newShortlist returns nil if the drafter should use the whole head, as it must to match a reference in float32.
// A drafter that was trained with a head of its own keeps all of it.
func newShortlist(w load.Scope, v *vocabulary, h heads) *shortlist {
	if w.Failed() {
		return nil
	}
	size, c := v.Size/3/32*32, v.config
	if len(v.Head) != 1 || v.Tokens != nil || c.Adapted == nil && v.Head[0] != v.Target.Head {
		return nil
	}
	head, ok := v.Head[0].(backend.Divisible)
	if !ok || size == 0 || v.ExactHead || c.LogitScale != 1 || c.LogitCap != 0 {
		return nil
	}
	l := &shortlist{head: listed{v.Head[0], head.Leading(size)}, size: size, columns: vocab.Tables{Known: v.Known}}
	if rows, cols := v.Head[0].Shape(); w.Format == backend.Stored && w.Quantised("fc.weight") && v.Head[0].Bytes() >= 2*rows*cols {
		l.head.common = vocab.PackRowsAs(w, head.Tensor(), size, backend.Q8) // A quantised drafter would spend most of its time on a finer head.
	}
	if h.bias != nil {
		l.bias = listed{h.bias.matrix(), h.bias.matrix().(backend.Divisible).Leading(size)}
	}
	for token := range int32(size) {
		l.columns.Tokens = append(l.columns.Tokens, token)
	}
	return l
}

// logits has a column for each common token, and then slots for the rare ones. Each job's slots begin `spacing` columns
// after the last job's, so with 0 they all share the same.
func (l *shortlist) logits(p *layers.Pass, jobs []job, hidden backend.Tensor, spacing int) (backend.Tensor, error) {
	slots := rareSlots + spacing*(len(jobs)-1)
	l.rare = vocab.Resize(l.rare, hidden.Rows*slots)
	for i := range l.rare {
		l.rare[i] = float32(math.Inf(-1))
	}
	first := 0
	for i, j := range jobs {
		own := l.rare[first*slots+i*spacing:]
		for row := range j.depth {
			clear(own[row*slots:][:len(j.rare.recent)])
		}
		if err := j.rare.head.addProducts(p, own, slots, hidden.Slice(first, j.depth), l.head.whole, j.rare.recent); err != nil {
			return backend.Tensor{}, err
		}
		first += j.depth
	}
	logits := p.New(hidden.Rows, l.size+slots)
	p.Linear(backend.Linear{Out: logits.Columns(0, l.size), In: hidden, Weights: l.head.common})
	p.Write(logits.Columns(l.size, slots), l.rare)
	return logits, nil
}

// best is vocabulary.best for the hidden rows of jobs that the shortlist suits.
func (l *shortlist) best(p *layers.Pass, v *vocabulary, jobs []job, hidden backend.Tensor, width int) (sample.Ranking, error) {
	logits, err := l.logits(p, jobs, hidden, 0)
	if err != nil {
		return sample.Ranking{}, err
	}
	best, err := v.best(p, logits, width)
	if err != nil {
		return best, err
	}
	tokens := best.Tokens
	for _, j := range jobs {
		for i, token := range tokens[:j.depth*best.Width] {
			if slot := int(token) - l.size; slot >= 0 && slot < len(j.rare.recent) {
				tokens[i] = j.rare.recent[slot]
			}
		}
		tokens = tokens[j.depth*best.Width:]
	}
	return best, nil
}

// name says which token each column stands for, when every job has slots of its own.
func (l *shortlist) name(p *layers.Pass, jobs []job) *vocab.Tables {
	tokens := l.columns.Tokens[:l.size]
	for _, j := range jobs {
		tokens = append(tokens, j.rare.recent...)
		for range rareSlots - len(j.rare.recent) {
			tokens = append(tokens, 0)
		}
	}
	l.columns.Tokens, l.columns.Size, l.columns.Names = tokens, len(tokens), p.Ints(tokens)
	return &l.columns
}

// addBias adds the bias's product with each row of latent to a level's logits, in which every job has slots of its own.
func (l *shortlist) addBias(p *layers.Pass, jobs []job, logits, latent backend.Tensor, level *beam.Level) error {
	layers.Linear{Weights: l.bias.common}.AddTo(p, logits.Columns(0, l.size), latent)
	for i, run := range level.Runs {
		for row := run.First; row < run.First+run.Rows; row++ {
			slots, rare := logits.Slice(row, 1).Columns(l.size+i*rareSlots, rareSlots), jobs[i].rare
			values, err := p.Read(slots)
			if err != nil {
				return err
			}
			l.rare = append(l.rare[:0], values...)
			if err := rare.bias.addProducts(p, l.rare, rareSlots, latent.Slice(row, 1), l.bias.whole, rare.recent); err != nil {
				return err
			}
			p.Write(slots, l.rare)
		}
	}
	return nil
}
