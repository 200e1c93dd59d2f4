package dflash

import (
	"slices"

	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
)

const (
	rareSlots = 64
	lookBack  = 512 // positions searched for rare tokens
)

// rareTokens are a session's additions to the shortlist.
type rareTokens struct {
	recent     []int32 // latest first
	head, bias rareRows
}

// rareRows are the recent tokens' rows of one matrix.
type rareRows struct {
	held [rareSlots]int32 // whose rows are at hand; 0 for none, which is a common token
	rows []float32
}

// rareOf finds a session's rare tokens. It returns nil without a shortlist, or if they are so many that the whole head
// is worth its cost, as in a language that the tokenizer did not favour.
func (l *shortlist) rareOf(s *session, anchor int32) *rareTokens {
	if l == nil {
		return nil
	}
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
	if len(rare) > 8+searched/8 {
		return nil
	}
	return &s.rare
}

// addProducts adds to out, whose rows are `stride` apart, the product of each row of x with each recent token's row of m.
func (r *rareRows) addProducts(p *layers.Pass, out []float32, stride int, x backend.Tensor, m backend.Matrix, recent []int32) error {
	values, err := p.Read(x)
	for slot := 0; slot < len(recent) && err == nil; slot++ {
		var weights []float32
		weights, err = r.row(p, m, recent[slot], recent)
		for row := range x.Rows {
			out[row*stride+slot] += dot(weights, values[row*x.Cols:])
		}
	}
	return err
}

func (r *rareRows) row(p *layers.Pass, m backend.Matrix, token int32, recent []int32) ([]float32, error) {
	_, cols := m.Shape()
	if slot := slices.Index(r.held[:], token); slot >= 0 {
		return r.rows[slot*cols:][:cols], nil
	}
	slot := slices.IndexFunc(r.held[:], func(held int32) bool { return !slices.Contains(recent, held) })
	r.rows, r.held[slot] = vocab.Resize(r.rows, rareSlots*cols), token
	values, err := p.Read(p.LookUp(m, p.Ints(r.held[slot:][:1])))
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
