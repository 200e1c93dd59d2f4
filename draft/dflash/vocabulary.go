package dflash

import (
	"math"
	"slices"

	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/target"
)

// A vocabulary is the drafter's tables, with the scaling that its config asks for.
type vocabulary struct {
	*vocab.Tables
	config *config
	found  sample.Ranking
	host   []float32
}

func loadVocabulary(w load.Scope, c *config, t target.Target) *vocabulary {
	return &vocabulary{config: c, Tables: vocab.Load(w, vocab.Config{
		Vocabulary: c.Vocabulary, DraftVocabulary: c.DraftVocabulary, Hidden: c.Hidden, Mask: *c.Mask,
		Adapted: c.Adapted != nil, TapsEmbedding: slices.Contains(c.Taps, embeddingTap),
	}, t)}
}

func (v *vocabulary) embed(p *layers.Pass, tokens []int32) (backend.Tensor, error) {
	x, err := v.Embed(p, p.Ints(tokens))
	if scale := v.config.EmbeddingScale; err == nil && scale != 1 {
		return v.transform(p, x, func(value float32) float32 { return value * scale })
	}
	return x, err
}

// logits has a column for each draft token.
func (v *vocabulary) logits(p *layers.Pass, hidden backend.Tensor) (backend.Tensor, error) {
	logits, err := v.Logits(p, hidden)
	if c := v.config; err == nil && (c.LogitScale != 1 || c.LogitCap != 0) {
		logits.Cols = logits.Stride // Only a dense tensor can be read.
		logits, err = v.transform(p, logits, c.shapeLogit)
	}
	return logits.Columns(0, v.Size), err
}

func (c *config) shapeLogit(logit float32) float32 {
	logit *= c.LogitScale
	if c.LogitCap != 0 {
		return c.LogitCap * float32(math.Tanh(float64(logit/c.LogitCap)))
	}
	return logit
}

// transform maps a tensor on the host. It serves settings too rare to deserve an operation of every device.
func (v *vocabulary) transform(p *layers.Pass, x backend.Tensor, f func(float32) float32) (backend.Tensor, error) {
	values, err := p.Read(x)
	if err != nil {
		return x, err
	}
	v.host = vocab.Resize(v.host, len(values))
	for i, value := range values {
		v.host[i] = f(value)
	}
	p.Write(x, v.host)
	return x, nil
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
