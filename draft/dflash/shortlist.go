package dflash

import (
	"math"
	"slices"

	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/sample"
)

const (
	rareSlots = 64
	lookBack  = 512 // positions searched for rare tokens
)

// A shortlist spares two thirds of the head, which is most of a small drafter's cost on a CPU. Tokenizers
// number their tokens by frequency, so the first third are common, and a rare token that is coming has
// nearly always come before. Only those two kinds get logits.
type shortlist struct {
	common, head backend.Matrix
	size         int       // of common
	logits       []float32 // [row, rareSlots]
}

// newShortlist returns nil if the drafter should use the whole head, as it must to match a reference in float32.
// A drafter that was trained with a head of its own keeps all of it.
func newShortlist(v *vocabulary, h heads) *shortlist {
	size, c := v.Size/3/32*32, v.config
	if len(v.Head) != 1 || v.Tokens != nil || c.Adapted == nil && v.Head[0] != v.Target.Head {
		return nil
	}
	head, ok := v.Head[0].(backend.Divisible)
	if !ok || size == 0 || v.ExactHead || h.sequential() || c.LogitScale != 1 || c.LogitCap != 0 {
		return nil
	}
	return &shortlist{common: head.Leading(size), head: v.Head[0], size: size}
}

// rareTokens are a session's additions to the shortlist.
type rareTokens struct {
	recent []int32 // latest first

	held [rareSlots]int32 // whose rows of the head are at hand; 0 for none, which is a common token
	rows []float32
}

// suits finds a session's rare tokens, and reports whether they are few. In a language that the tokenizer
// did not favour they are not, and the whole head is worth its cost.
func (l *shortlist) suits(s *session, anchor int32) bool {
	rare, searched := s.rare.recent[:0], 0
	oldest := max(s.drafter.windowStart(s.length), s.length-lookBack)
	for position := s.length; position >= oldest && len(rare) < rareSlots; position-- {
		token := anchor
		if position < s.length {
			token = s.page(position).tokens[position%pageSlots]
		}
		searched++
		// A fine-tune may have added tokens that an adapted drafter's head lacks.
		if int(token) >= l.size && int(token) < s.drafter.vocabulary.Size && !slices.Contains(rare, token) {
			rare = append(rare, token)
		}
	}
	s.rare.recent = rare
	return len(rare) <= 8+searched/8
}

// best is vocabulary.best for the hidden rows of jobs that the shortlist suits.
func (l *shortlist) best(p *layers.Pass, v *vocabulary, jobs []job, hidden backend.Tensor) (sample.Ranking, error) {
	if err := l.scoreRare(p, jobs, hidden); err != nil {
		return sample.Ranking{}, err
	}
	logits := p.New(hidden.Rows, l.size+rareSlots)
	p.Linear(backend.Linear{Out: logits.Columns(0, l.size), In: hidden, Weights: l.common})
	p.Write(logits.Columns(l.size, rareSlots), l.logits)
	best, err := v.best(p, logits, widest(jobs))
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

func (l *shortlist) scoreRare(p *layers.Pass, jobs []job, hidden backend.Tensor) error {
	l.logits = vocab.Resize(l.logits, hidden.Rows*rareSlots)
	for i := range l.logits {
		l.logits[i] = float32(math.Inf(-1))
	}
	states, err := p.Read(hidden)
	if err != nil {
		return err
	}
	first := 0
	for _, j := range jobs {
		for slot, token := range j.rare.recent {
			weights, err := j.rare.row(p, l.head, token)
			if err != nil {
				return err
			}
			for row := first; row < first+j.depth; row++ {
				l.logits[row*rareSlots+slot] = dot(weights, states[row*hidden.Cols:])
			}
		}
		first += j.depth
	}
	return nil
}

// row returns a recent token's row of the head.
func (r *rareTokens) row(p *layers.Pass, head backend.Matrix, token int32) ([]float32, error) {
	_, cols := head.Shape()
	if slot := slices.Index(r.held[:], token); slot >= 0 {
		return r.rows[slot*cols:][:cols], nil
	}
	slot := slices.IndexFunc(r.held[:], func(held int32) bool { return !slices.Contains(r.recent, held) })
	r.rows, r.held[slot] = vocab.Resize(r.rows, rareSlots*cols), token
	values, err := p.Read(p.LookUp(head, p.Ints(r.held[slot:][:1])))
	copy(r.rows[slot*cols:], values)
	if err != nil {
		r.held[slot] = 0
	}
	return values, err
}

// dot keeps four sums, since each addition waits for the last.
func dot(a, b []float32) float32 {
	var s0, s1, s2, s3 float32
	for b = b[:len(a)]; len(a) >= 4 && len(b) >= 4; a, b = a[4:], b[4:] {
		s0, s1, s2, s3 = s0+a[0]*b[0], s1+a[1]*b[1], s2+a[2]*b[2], s3+a[3]*b[3]
	}
	for i, x := range a {
		s0 += x * b[i]
	}
	return s0 + s1 + s2 + s3
}
