package lookup

import "slices"

const (
	// separator ends each text of a corpus. It is no token, so no match reaches across it.
	separator = -1
	// lead is how many of a prompt's last tokens are kept with its answer, so that an answer's start can match.
	lead = 8
	// halfHistory is the most tokens in each half of a History.
	halfHistory = 1 << 15
)

// A corpus is whole texts, end to end.
type corpus struct {
	tokens []int32
	index  index
}

func (c *corpus) add(text []int32) {
	c.tokens = append(append(c.tokens, text...), separator)
	c.index.extend(c.tokens[:len(c.tokens)-1])
}

func (c *corpus) find(matches []Match, origin Origin, query []int32, shortest int) []Match {
	return c.index.find(matches, origin, c.tokens, query, shortest)
}

func (c *corpus) clone() corpus {
	return corpus{slices.Clone(c.tokens), index{slices.Clone(c.index.latest), c.index.bits, slices.Clone(c.index.earlier)}}
}

func (c *corpus) bytes() int { return 4*cap(c.tokens) + c.index.bytes() }

// A History is the latest answers. An index cannot forget single texts, so it has two halves, and drops the older
// one whenever the newer is full.
type History struct{ newer, older corpus }

func (h *History) add(answer []int32) {
	answer = answer[max(0, len(answer)+1-halfHistory):]
	if len(h.newer.tokens)+len(answer)+1 > halfHistory {
		h.newer, h.older = corpus{}, h.newer
	}
	h.newer.add(answer)
}

func (h *History) find(matches []Match, query []int32, shortest int) []Match {
	return h.older.find(h.newer.find(matches, Earlier, query, shortest), Earlier, query, shortest)
}

// CopyFrom makes the History an independent copy of another.
func (h *History) CopyFrom(other *History) {
	h.newer, h.older = other.newer.clone(), other.older.clone()
}
