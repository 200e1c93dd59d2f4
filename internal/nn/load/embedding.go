package load

import (
	"bytes"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

// EmbeddingAndHead loads both tables, as one matrix if they are tied.
func (s Scope) EmbeddingAndHead(c *Config) (embedding, head backend.Matrix) {
	pack := func(t weight.Tensor) backend.Matrix {
		return s.Pack(backend.Weights{Parts: []weight.Tensor{t}, Head: true})
	}
	if c.Tied && !s.Has("embed_tokens.weight") && s.Root().Has("lm_head.weight") { // some exports keep this twin alone
		head = pack(s.Root().Tensor("lm_head.weight", c.Vocabulary, c.Hidden))
		return head, head
	}
	table := s.Tensor("embed_tokens.weight", c.Vocabulary, c.Hidden)
	embedding = pack(table)
	if c.Tied && !s.Root().Has("lm_head.weight") {
		return embedding, embedding
	}
	output := s.Root().Tensor("lm_head.weight", c.Vocabulary, c.Hidden)
	if c.Tied && !s.Failed() && same(table, output) {
		return embedding, embedding
	}
	return embedding, pack(output)
}

// same compares two matrices of one shape. Some tied checkpoints store their embedding twice, while some
// fine-tuned ones have a head of their own, perhaps in a few rows only, and still say that they are tied.
func same(a, b weight.Tensor) bool {
	if a.Encoding != b.Encoding {
		return false
	}
	const step = 64
	rowsA, rowsB := make([]byte, step*a.RowBytes()), make([]byte, step*a.RowBytes())
	for row := 0; row < a.Rows(); row += step {
		n := min(step, a.Rows()-row) * a.RowBytes()
		if a.ReadRows(rowsA[:n], row) != nil || b.ReadRows(rowsB[:n], row) != nil || !bytes.Equal(rowsA[:n], rowsB[:n]) {
			return false
		}
	}
	return true
}
