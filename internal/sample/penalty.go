package sample

import "slices"

// An Edit changes one token's logit. Devices take it as it is.
type Edit struct {
	Token                     int32
	Bias, Repetition, Penalty float32
}

// Apply gives the changed logit.
func (e Edit) Apply(logit float32) float32 {
	if logit += e.Bias; logit > 0 {
		return logit/e.Repetition - e.Penalty
	}
	return float32(logit*e.Repetition) - e.Penalty // The conversion stops compilers from fusing the two.
}

// Penalties discourage tokens that a text has used, after adding a bias. Zero switches each off.
type Penalties struct {
	Bias map[int32]float32
	// Repetition divides a positive logit and multiplies a negative one, for tokens of the prompt or the answer.
	Repetition float64
	// Presence and Frequency are subtracted for tokens of the answer: once, and once for each use.
	Presence, Frequency float64

	edits   []Edit
	entries map[int32]entry
}

type entry struct{ edit, uses int } // Uses are those in the answer.

// Active reports whether Apply changes anything.
func (p *Penalties) Active() bool { return len(p.Bias) > 0 || p.counts() }

func (p *Penalties) counts() bool { return p.repetition() != 1 || p.Presence != 0 || p.Frequency != 0 }

func (p *Penalties) repetition() float32 {
	if p.Repetition == 0 {
		return 1
	}
	return float32(p.Repetition)
}

// Start takes note of the prompt.
func (p *Penalties) Start(prompt []int32) {
	if !p.Active() {
		return
	}
	p.edits, p.entries = nil, map[int32]entry{}
	for token, bias := range p.Bias {
		p.note(Edit{Token: token, Bias: bias, Repetition: 1}, 0)
	}
	for i := 0; i < len(prompt) && p.repetition() != 1; i++ {
		p.note(p.used(prompt[i], 0), 0)
	}
}

// Add takes note of a token of the answer.
func (p *Penalties) Add(token int32) {
	if p.counts() {
		uses := p.entries[token].uses + 1
		p.note(p.used(token, uses), uses)
	}
}

// used is the Edit of a token that the text has, and the answer that often.
func (p *Penalties) used(token int32, uses int) Edit {
	e := Edit{Token: token, Bias: p.Bias[token], Repetition: p.repetition()}
	if uses > 0 {
		e.Penalty = float32(p.Presence + float64(p.Frequency*float64(uses)))
	}
	return e
}

func (p *Penalties) note(e Edit, uses int) {
	known, ok := p.entries[e.Token]
	if !ok {
		known.edit, p.edits = len(p.edits), append(p.edits, e)
	}
	p.edits[known.edit], p.entries[e.Token] = e, entry{known.edit, uses}
}

// Edits has one for each token whose logit changes. It lasts until the next Add.
func (p *Penalties) Edits() []Edit { return p.edits }

// AppendGuessed appends the Edits that would be new or different if the answer went on with some guesses, in any order.
func (p *Penalties) AppendGuessed(dst []Edit, guesses []int32) []Edit {
	for i, token := range guesses {
		if !p.counts() || slices.Contains(guesses[:i], token) {
			continue
		}
		uses := p.entries[token].uses
		for _, later := range guesses[i:] {
			if later == token {
				uses++
			}
		}
		dst = append(dst, p.used(token, uses))
	}
	return dst
}

// Apply changes logits in place.
func (p *Penalties) Apply(logits []float32) {
	for _, e := range p.edits {
		logits[e.Token] = e.Apply(logits[e.Token])
	}
}
