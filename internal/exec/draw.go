package exec

import (
	"fmt"
	"math"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/sample"
)

// A Draw says how a row's token is chosen. The zero Draw is greedy.
type Draw struct {
	sample.Settings
	// Adjuster, if set, changes the logits first. It is called only when the row's token is asked for.
	Adjuster Adjuster
	// Mask, if set, then bans tokens. It is borrowed for as long as the Result lasts.
	Mask Mask
}

// An Adjuster changes a copy of a row's logits.
type Adjuster interface {
	Adjust(logits []float32) error
}

// A Mask has a bit for each token that may be chosen, the lowest bit of a word first. Tokens past its end are banned.
type Mask []uint64

func (m Mask) apply(logits []float32) {
	for token := range logits {
		if token/64 >= len(m) || m[token/64]>>(token%64)&1 == 0 {
			logits[token] = float32(math.Inf(-1))
		}
	}
}

// Pipelinable reports whether an Executor that pipelines makes the draw without the host.
func (d Draw) Pipelinable() bool {
	return d.Adjuster == nil && d.Mask == nil && d.TopK <= backend.MaxTopK
}

// draws are those of one pass, with the scratch memory to make them on the host.
type draws struct {
	all       []Draw
	positions []int // of the tokens to be chosen

	sampler  sample.Sampler
	adjusted []float32
}

func (d *draws) keep(b *Batch) {
	d.all, d.positions = append(d.all[:0], b.Draws...), d.positions[:0]
	for _, row := range b.Logits[:len(b.Draws)] {
		d.positions = append(d.positions, b.Rows[row].Position+1)
	}
}

func (d *draws) choose(index int, logits []float32) (int32, error) {
	draw := &d.all[index]
	if draw.Adjuster != nil || draw.Mask != nil {
		d.adjusted = append(d.adjusted[:0], logits...)
		logits = d.adjusted
	}
	if draw.Adjuster != nil {
		if err := draw.Adjuster.Adjust(logits); err != nil {
			return 0, err
		}
	}
	if draw.Mask != nil {
		draw.Mask.apply(logits)
	}
	token, found := d.sampler.Choose(logits, draw.Settings, d.positions[index])
	if !found {
		return 0, d.noToken(index)
	}
	return token, nil
}

func (d *draws) noToken(index int) error {
	return fmt.Errorf("every logit at position %d is NaN or -Inf: the weights are damaged, or every token is banned", d.positions[index])
}
