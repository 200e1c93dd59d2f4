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

// Table loads a matrix whose rows are only looked up, so that a pass reads next to none of it.
func (s Scope) Table(name string, rows, cols int) backend.Matrix {
	before := s.bytes
	m := s.Pack(backend.Weights{Parts: []weight.Tensor{s.Tensor(name+".weight", rows, cols)}, Head: true})
	s.bytes = before
	return m
}

// TextModel is the scope of the language model, in a checkpoint that may also have other senses.
func (l *Loader) TextModel() Scope {
	for _, prefix := range []string{"model.language_model", "language_model.model"} {
		if w := l.Root().In(prefix); w.Has("embed_tokens.weight") {
			return w
		}
	}
	return l.Root().In("model")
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
