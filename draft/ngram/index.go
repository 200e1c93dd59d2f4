package ngram

import "slices"

const (
	orders         = 4 // the index has runs of 1, 2, 4 and 8 tokens
	matchesByOrder = 8 // the most recent of each that are tried, which bounds a lookup
	longestMatch   = 32
	bucketBits     = 12
)

// A match is an earlier place where the text ended as it does now.
type match struct {
	next   int // the position of the token that followed
	length int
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

// find appends the matches of a text that is one token longer than what is indexed.
func (x *index) find(matches []match, text []int32, shortest int) []match {
	for order := 0; order < orders && 1<<order < len(text); order++ {
		end := int(*x.bucket(text, order))
		for tried := 0; end > 0 && tried < matchesByOrder; tried++ {
			m := match{end, commonSuffix(text[:end], text)}
			if m.length >= shortest && !slices.Contains(matches, m) {
				matches = append(matches, m)
			}
			end = int(x.earlier[end-1][order])
		}
	}
	return matches
}

func commonSuffix(short, long []int32) int {
	n := 0
	for n < min(len(short), longestMatch) && short[len(short)-1-n] == long[len(long)-1-n] {
		n++
	}
	return n
}

func (x *index) bytes() int { return 4 * (len(x.latest) + orders*cap(x.earlier)) }
