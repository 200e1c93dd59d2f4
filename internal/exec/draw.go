package exec

import (
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/sample"
)

// A Draw says how a row's token is chosen. The zero Draw is greedy.
type Draw struct {
	sample.Settings
	// Penalties, if set, change the logits first. They must know the text up to the row, except for guesses.
	Penalties *sample.Penalties
	// Adjuster, if set, changes them next. It is called only when the row's token is asked for.
	Adjuster Adjuster
	// Filter, if set, then bans tokens. For a guess it too is called only then.
	Filter Filter
	// Scored says that the token's Score will be asked for, with up to that many Alternatives.
	Scored       bool
	Alternatives int
}

// A Filter says which tokens may be chosen. Asking about one token is much cheaper than a Mask.
type Filter interface {
	Allows(token int32) (bool, error)
	// Mask lasts until the next call.
	Mask() (Mask, error)
}

// An Adjuster changes a copy of a row's logits.
type Adjuster interface {
	Adjust(logits []float32) error
}

// A Mask has a bit for each token that may be chosen, the lowest bit of a word first. Tokens past its end are banned.
type Mask []uint64

// Set allows or bans a token, unless it is past the end.
func (m Mask) Set(token int32, allowed bool) {
	if word := uint32(token) / 64; int(word) < len(m) {
		if m[word] &^= 1 << (token % 64); allowed {
			m[word] |= 1 << (token % 64)
		}
	}
}

// apply writes the logits of the allowed tokens to dst, and −Inf for the others.
func (m Mask) apply(dst, logits []float32) {
	var banned [64]float32
	for i := range banned {
		banned[i] = float32(math.Inf(-1))
	}
	for first := 0; first < len(logits); first += 64 {
		word := uint64(0)
		if first/64 < len(m) {
			word = m[first/64]
		}
		// Nearly every word is almost empty or almost full, so only the rarer bits are visited.
		from, rare := logits[first:], banned[:]
		if bits.OnesCount64(word) > 32 {
			word = ^word
		} else {
			from, rare = rare, from
		}
		n := copy(dst[first:min(first+64, len(logits))], from)
		for ; word != 0 && bits.TrailingZeros64(word) < n; word &= word - 1 {
			dst[first+bits.TrailingZeros64(word)] = rare[bits.TrailingZeros64(word)]
		}
	}
}

// Pipelinable reports whether an Executor that pipelines makes the draw without the host.
func (d Draw) Pipelinable() bool { return d.Adjuster == nil && d.TopK <= backend.MaxTopK }

// needsText reports whether the draw depends on the tokens before its own.
func (d Draw) needsText() bool { return d.Penalties != nil || d.Filter != nil }

// keepsRanks reports whether banning some tokens leaves the order of the others, noise included. A token that wins
// among all then wins among the allowed ones too, and no mask is needed. Top-k, top-p and min-p look at what is left.
func (d Draw) keepsRanks() bool {
	return d.Temperature == 0 || d.TopK == 0 && (d.TopP == 0 || d.TopP == 1) && d.MinP == 0
}

// allows reports whether a token that was chosen among all stands.
func (d Draw) allows(token int32) (bool, error) {
	if d.Filter == nil {
		return true, nil
	}
	return d.Filter.Allows(token)
}

// draws are those of one pass, with the scratch memory to make them on the host.
type draws struct {
	all       []Draw
	positions []int // of the tokens to be chosen
	guessed   []bool

	sampler          sample.Sampler
	adjusted, masked []float32
}

func (d *draws) keep(b *Batch) {
	d.all, d.positions, d.guessed = append(d.all[:0], b.Draws...), d.positions[:0], d.guessed[:0]
	for _, row := range b.Logits[:len(b.Draws)] {
		d.positions, d.guessed = append(d.positions, b.Rows[row].Position+1), append(d.guessed, b.Rows[row].Guess)
	}
}

func (d *draws) choose(index int, logits []float32) (int32, error) {
	draw := &d.all[index]
	if draw.Penalties != nil || draw.Adjuster != nil {
		d.adjusted = append(d.adjusted[:0], logits...)
		logits = d.adjusted
	}
	if draw.Penalties != nil {
		draw.Penalties.Apply(logits)
	}
	if draw.Adjuster != nil {
		if err := draw.Adjuster.Adjust(logits); err != nil {
			return 0, err
		}
	}
	if draw.Filter == nil || draw.keepsRanks() {
		token, err := d.sample(index, logits)
		if err != nil {
			return 0, err
		}
		if allowed, err := draw.allows(token); allowed || err != nil {
			return token, err
		}
	}
	return d.chooseMasked(index, logits)
}

func (d *draws) chooseMasked(index int, logits []float32) (int32, error) {
	mask, err := d.all[index].Filter.Mask()
	if err != nil {
		return 0, err
	}
	d.masked = slices.Grow(d.masked[:0], len(logits))[:len(logits)]
	mask.apply(d.masked, logits)
	return d.sample(index, d.masked)
}

func (d *draws) sample(index int, logits []float32) (int32, error) {
	token, found := d.sampler.Choose(logits, d.all[index].Settings, d.positions[index])
	if !found {
		return 0, d.noToken(index)
	}
	return token, nil
}

func (d *draws) noToken(index int) error {
	return fmt.Errorf("every logit at position %d is NaN or -Inf: the weights are damaged, or every token is banned", d.positions[index])
}
