package dflash

import (
	"slices"

	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/target"
)

// A vocabulary is the drafter's tables.
type vocabulary struct {
	*vocab.Tables
	config *config
	found  sample.Ranking
}

func loadVocabulary(w load.Scope, c *config, t target.Target) *vocabulary {
	scaling := vocab.Scaling{Embedding: c.EmbeddingScale, Logits: c.LogitScale, Cap: c.LogitCap}
	switch {
	case c.EmbeddingScale != 0:
	case c.gemma != nil:
		scaling.Embedding = c.gemma.EmbeddingScale()
	case c.Algorithm == "" && c.Adapted == nil: // Trainers call the target's embedding, but speculators copies only its table.
		scaling.Embedding = t.Info().EmbeddingScale
	}
	return &vocabulary{config: c, Tables: vocab.Load(w, vocab.Config{
		Vocabulary: c.Vocabulary, DraftVocabulary: c.DraftVocabulary, Hidden: c.Hidden, Mask: *c.Mask,
		Adapted: c.Adapted != nil, TapsEmbedding: slices.Contains(c.Taps, embeddingTap), Scaling: scaling,
	}, t)}
}

// best ranks each row's tokens, as the target numbers them. The result lasts until the next call.
func (v *vocabulary) best(p *layers.Pass, logits backend.Tensor, width int) (sample.Ranking, error) {
	err := backend.Rank(p.Backend, &v.found, p.New(2*logits.Rows, min(width, logits.Cols)), logits)
	if err == nil {
		for i, id := range v.found.Tokens {
			v.found.Tokens[i] = v.Token(id)
		}
	}
	return v.found, err
}
