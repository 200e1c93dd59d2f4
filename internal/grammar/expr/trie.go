package expr

import "slices"

// A Trie holds numbered words, laid out so that finding all that an expression allows is one loop.
type Trie struct {
	nodes   []trieNode // in depth-first order
	longest int
}

type trieNode struct {
	after int32 // the first node that is not below this one
	word  int32 // that ends here, or the spare number
	depth uint16
	label byte
}

// MaxWordBytes is the length of the longest word that a Trie takes.
const MaxWordBytes = 1<<16 - 1

// NewTrie takes the numbers of some words, sorted by word. None is empty. The number len(words) is spare.
func NewTrie(words []string, sorted []int32) *Trie {
	t, spare := &Trie{}, int32(len(words))
	var path []int32
	closeTo := func(depth int) {
		for _, open := range path[depth:] {
			t.nodes[open].after = int32(len(t.nodes))
		}
		path = path[:depth]
	}
	previous := ""
	for _, number := range sorted {
		// A word always ends in a node of its own, so a repeated word is a sibling of the first.
		word, shared := words[number], 0
		for shared < min(len(previous), len(word)-1) && word[shared] == previous[shared] {
			shared++
		}
		closeTo(shared)
		for depth := shared; depth < len(word); depth++ {
			path = append(path, int32(len(t.nodes)))
			t.nodes = append(t.nodes, trieNode{word: spare, depth: uint16(depth), label: word[depth]})
		}
		t.nodes[len(t.nodes)-1].word = number
		previous, t.longest = word, max(t.longest, len(word))
	}
	closeTo(0)
	t.nodes = slices.Clip(t.nodes)
	return t
}

// Allowed sets the bit of each word that a text of e can start with, and perhaps the spare bit.
// It returns how many nodes it has visited.
func (t *Table) Allowed(e ID, trie *Trie, bits []uint64) (visited int) {
	type state struct {
		e   ID
		row int32
	}
	var room [256]state
	states := room[:]
	if trie.longest >= len(states) {
		states = make([]state, trie.longest+1)
	}
	states[0] = state{e, t.row(e)}
	nodes := trie.nodes
	for i := 0; i < len(nodes); visited++ {
		n := &nodes[i]
		from := states[n.depth]
		next := t.rows[from.row+int32(t.class[n.label])]
		if next == unknown {
			next = t.Next(from.e, n.label)
			t.rows[from.row+int32(t.class[n.label])] = next
		}
		if next == Nothing {
			i = int(n.after)
			continue
		}
		bits[n.word>>6] |= 1 << (n.word & 63)
		if i++; i < int(n.after) {
			states[n.depth+1] = state{next, t.row(next)}
		}
	}
	return visited
}
