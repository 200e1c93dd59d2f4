package exec

import (
	"math"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/sample"
)

// A Score is a token's logit among the best of its row.
type Score struct {
	Logit float32
	Top   []sample.Candidate
	total float64
}

// Logprob is the log-probability of one of the row's logits.
func (s *Score) Logprob(logit float32) float64 { return float64(logit) - s.total }

func (s *Score) fromLogits(logits []float32, token int32, alternatives int) *Score {
	s.Logit, s.Top, s.total = logits[token], sample.Top(s.Top, logits, alternatives), sample.LogSumExp(logits)
	return s
}

// A record is the layout of the words that a device gives for each draw. The first is its token. If any draw is
// scored, the masses, the ids and the values of a backend.Weigh follow.
type record struct{ ranks int }

func (r record) words() int {
	if r.ranks == 0 {
		return 1
	}
	return r.values() + 1 + r.ranks
}

func (r record) ids() int { return 1 + backend.MassWords }

func (r record) values() int { return r.ids() + r.ranks }

func (r record) weigh(records, logits backend.Tensor) backend.Weigh {
	return backend.Weigh{
		Logits: logits, Tokens: records.Columns(0, 1), Masses: records.Columns(1, backend.MassWords),
		IDs: records.Columns(r.ids(), r.ranks), Values: records.Columns(r.values(), 1+r.ranks),
	}
}

func (s *Score) fromRecord(r record, words []int32, alternatives int) *Score {
	value := func(i int) float32 { return math.Float32frombits(uint32(words[r.values()+i])) }
	var mass uint64
	for pair := range slices.Chunk(words[1:r.ids()], 2) {
		mass += uint64(uint32(pair[0])) | uint64(pair[1])<<32
	}
	s.Logit, s.Top, s.total = value(0), s.Top[:0], sample.LogSumExpOf(value(1), mass)
	for rank := 0; rank < min(alternatives, r.ranks) && value(1+rank) > float32(math.Inf(-1)); rank++ {
		s.Top = append(s.Top, sample.Candidate{ID: words[r.ids()+rank], Logit: value(1 + rank)})
	}
	return s
}
