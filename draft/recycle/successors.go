package recycle

import (
	"math"
	"slices"
)

const (
	width      = 7 // the successors of a context, so that an entry fills a cache line
	entryBytes = 8 + 8*width
	slotBits   = 18 // 16 MiB of entries
	ways       = 4  // the slots in which a context may lie
	reach      = 5  // the most tokens in a context
	// sharpness is the power to which probabilities are raised, since the likelier token wins every greedy choice.
	sharpness = 1.5
)

// recent is a text's last tokens, the latest first, with -1 before its start.
type recent [reach]int32

func recentOf(text []int32) (r recent) {
	for i := range r {
		r[i] = -1
		if i < len(text) {
			r[i] = text[len(text)-1-i]
		}
	}
	return r
}

func (r recent) then(token int32) recent {
	copy(r[1:], r[:])
	r[0] = token
	return r
}

// A view picks the recent tokens that make a context.
type view struct {
	tokens uint8   // a bit for each, the lowest for the latest
	votes  float32 // for each row that its entry has seen
	rate   float32 // the least weight of a new row in that entry
}

// views are the contexts under which a row is kept. The empty one knows the commonest tokens, and those with a gap
// find what followed a guess that was nearly right.
var views = [...]view{
	{tokens: 0, votes: 0.25, rate: 0.03},
	{tokens: 0b1, votes: 2, rate: 0.5},
	{tokens: 0b11, votes: 6, rate: 0.5},
	{tokens: 0b11111, votes: 24, rate: 0.5},
	{tokens: 0b110, votes: 0.3, rate: 0.5},
	{tokens: 0b1101, votes: 4, rate: 0.5},
}

func (v view) hash(r recent) uint64 {
	hash := (uint64(v.tokens) + 1) * 0xd6e8feb86659fd93
	for i, token := range r {
		if v.tokens>>i&1 != 0 {
			hash = (hash ^ hash>>32 + uint64(uint32(token))) * 0x9e3779b97f4a7c15
		}
	}
	return hash
}

// An entry is a running mean of the target's distributions after one context, cut to the likeliest tokens.
type entry struct {
	check  uint32 // of the context's hash
	seen   uint16 // rows, and 0 for a free slot
	used   uint16 // the table's clock at the last of them
	tokens [width]int32
	shares [width]float32 // largest first
}

// successors is a hash table of a fixed size, which forgets the contexts that it met longest ago.
type successors struct {
	entries []entry
	rows    uint32 // that it has learned
}

func (s *successors) copyFrom(other *successors) {
	s.entries, s.rows = slices.Clone(other.entries), other.rows
}

func (s *successors) slots(hash uint64) []entry {
	return s.entries[hash>>(64-slotBits)&^(ways-1):][:ways]
}

// find returns nil for a context that is not known.
func (s *successors) find(hash uint64) *entry {
	if s.entries == nil {
		return nil
	}
	slots := s.slots(hash)
	for i := range slots {
		if e := &slots[i]; e.check == uint32(hash>>8) && e.seen > 0 {
			return e
		}
	}
	return nil
}

// clock ticks slowly, so that an age seldom wraps around. If one does, a stale entry only stays longer.
func (s *successors) clock() uint16 { return uint16(s.rows >> 8) }

// claim empties the least useful of a context's slots for it.
func (s *successors) claim(hash uint64) *entry {
	slots := s.slots(hash)
	worst, lowest := 0, float32(math.Inf(1))
	for i := range slots {
		if worth := float32(min(slots[i].seen, 16)) / (1 + float32(s.clock()-slots[i].used)); worth < lowest {
			worst, lowest = i, worth
		}
	}
	slots[worst] = entry{check: uint32(hash >> 8)}
	return &slots[worst]
}

// learn adds one row to each of its contexts.
func (s *successors) learn(r recent, tokens []int32, logProbs []float32) {
	var row entry
	var total float32
	for i := range min(width, len(tokens)) {
		row.tokens[i], row.shares[i] = tokens[i], float32(math.Exp(float64(sharpness*(logProbs[i]-logProbs[0]))))
		total += row.shares[i]
	}
	if !(total >= 1) { // The logits are not finite.
		return
	}
	for i := range row.shares {
		row.shares[i] /= total
	}
	if s.entries == nil {
		s.entries = make([]entry, 1<<slotBits)
	}
	s.rows++
	for _, v := range views {
		hash := v.hash(r)
		e := s.find(hash)
		if e == nil {
			e = s.claim(hash)
		}
		e.seen, e.used = min(e.seen, math.MaxUint16-1)+1, s.clock()
		e.blend(&row, max(1/float32(e.seen), v.rate))
	}
}

// blend moves the entry towards a row.
func (e *entry) blend(row *entry, rate float32) {
	for i := range e.shares {
		e.shares[i] *= 1 - rate
	}
	for j, token := range row.tokens {
		share := rate * row.shares[j]
		i := slices.Index(e.tokens[:], token)
		if i >= 0 {
			share += e.shares[i]
		} else if share > e.shares[width-1] {
			i = width - 1
		} else {
			continue
		}
		for ; i > 0 && share > e.shares[i-1]; i-- {
			e.tokens[i], e.shares[i] = e.tokens[i-1], e.shares[i-1]
		}
		e.tokens[i], e.shares[i] = token, share
	}
}
