package lookup

import "slices"

const (
	orders         = 4 // the index has runs of 1, 2, 4 and 8 tokens
	matchesByOrder = 8 // the most recent of each that are tried, which bounds a lookup
	bucketBits     = 12
)

// LongestMatch is the length beyond which matches are not told apart.
const LongestMatch = 32

// An Origin says which text a Match lies in.
type Origin uint8

// The origins.
const (
	Own     Origin = iota // the request's prompt and answer
	Hint                  // the answer that its caller expects
	Earlier               // the answers of earlier requests
)

// A Match is a place where a text ended as the request's does now.
type Match struct {
	Origin Origin
	Length int
	rest   []int32 // what followed, which is never empty
}

// Token returns what followed the match after skipping some tokens, or false if its text has ended by then.
// A match in the request's own text goes on through its own guesses, as a loop would.
func (m Match) Token(skip int) (int32, bool) {
	switch {
	case m.Origin == Own:
		return m.rest[skip%len(m.rest)], true
	case skip >= len(m.rest):
		return 0, false
	}
	return m.rest[skip], m.rest[skip] != separator
}

// An index links each position to the last one before it that ends a run with the same hash, as LZ77 does.
type index struct {
	latest  []int32         // by order and bucket: the end of the last such run, or 0
	bits    int             // of a bucket's number
	earlier [][orders]int32 // by position
}

// extend adds the tokens that are new. It starts again with more buckets whenever the text has outgrown them.
func (x *index) extend(tokens []int32) {
	if x.latest == nil || len(tokens) > 1<<x.bits {
		for x.bits = bucketBits; len(tokens) > 1<<x.bits; {
			x.bits += 2
		}
		x.latest, x.earlier = make([]int32, orders<<x.bits), slices.Grow(x.earlier[:0], 1<<x.bits)
	}
	for end := len(x.earlier) + 1; end <= len(tokens); end++ {
		var links [orders]int32
		for order := 0; order < orders && 1<<order <= end; order++ {
			latest := x.bucket(tokens[:end], order)
			links[order], *latest = *latest, int32(end)
		}
		x.earlier = append(x.earlier, links)
	}
}

func (x *index) bucket(text []int32, order int) *int32 {
	var hash uint64
	for _, token := range text[len(text)-1<<order:] {
		hash = (hash + uint64(token) + 1) * 0x9e3779b97f4a7c15
	}
	return &x.latest[order<<x.bits+int(hash>>(64-x.bits))]
}

// find appends the matches of a query's end in a text that is longer than what is indexed.
func (x *index) find(matches []Match, origin Origin, text, query []int32, shortest int) []Match {
	first := len(matches)
	for order := 0; order < orders && 1<<order < len(query) && x.latest != nil; order++ {
		end := int(*x.bucket(query, order))
		for tried := 0; end > 0 && tried < matchesByOrder; tried++ {
			m := Match{origin, commonSuffix(text[:end], query), text[end:]}
			if m.Length >= shortest && !slices.ContainsFunc(matches[first:], func(other Match) bool { return len(other.rest) == len(m.rest) }) {
				matches = append(matches, m)
			}
			end = int(x.earlier[end-1][order])
		}
	}
	return matches
}

func commonSuffix(a, b []int32) int {
	n := 0
	for n < min(len(a), len(b), LongestMatch) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}

func (x *index) bytes() int { return 4 * (len(x.latest) + orders*cap(x.earlier)) }
