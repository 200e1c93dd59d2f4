package schema

import (
	"math/big"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/grammar/expr"
)

// maxModulus limits multipleOf, which takes a state for each remainder.
const maxModulus = 100_000

// scaled writes a decimal as digits/10^places.
func scaled(n *big.Rat) (digits *big.Int, places int) {
	places, _ = n.FloatPrec()
	digits, _ = new(big.Int).SetString(strings.Replace(n.FloatString(places), ".", "", 1), 10)
	return digits, places
}

// writeNumber writes an integer with no fraction, and a number that has limits with no exponent.
func (d *Document) writeNumber(s *shape) expr.ID {
	t := d.t
	if s.only != nil {
		var forms []expr.ID
		for _, v := range filter(s.only, s.except, false) {
			if s.allowsNumber(v.number()) {
				forms = append(forms, t.Text(v.text))
			}
		}
		return t.Either(forms...)
	}
	size := t.Either(t.Text("0"), t.Sequence(t.Range('1', '9'), d.digits))
	whole := slices.ContainsFunc(s.divisors, func(t test[*big.Rat]) bool { return t.want && t.of.IsInt() })
	if !whole {
		size = t.Sequence(size, d.fraction)
	}
	if s.low.value == nil && s.high.value == nil && s.divisors == nil && s.except == nil {
		exponent := t.Sequence(d.oneOf("eE"), t.Optional(d.oneOf("+-")), t.Repeat(d.digit, 1, 3))
		return t.Sequence(t.Optional(t.Text("-")), size, t.Optional(exponent))
	}
	for _, divisor := range s.divisors {
		modulus, places := scaled(divisor.of)
		if multiple := t.Multiple(int(modulus.Int64()), places); !divisor.want {
			size = t.Except(size, multiple)
		} else if modulus.Int64() != 1 || !whole {
			size = t.Both(size, multiple)
		}
	}
	positive, negative := d.within(size, s.low, s.high), d.within(size, s.high.negated(), s.low.negated())
	for _, v := range s.except {
		point := bound{value: v.number()}
		positive = t.Except(positive, d.within(size, point, point))
		negative = t.Except(negative, d.within(size, point.negated(), point.negated()))
	}
	if s.low.value != nil && s.low.value.Sign() >= 0 {
		negative = expr.Nothing // Only -0 would be left.
	}
	return t.Either(positive, t.Sequence(t.Text("-"), negative))
}

func (s *shape) allowsNumber(n *big.Rat) bool {
	beyond := func(b bound, direction int) bool {
		return b.value != nil && (n.Cmp(b.value) == direction || b.strict && n.Cmp(b.value) == 0)
	}
	fails := func(t test[*big.Rat]) bool { return new(big.Rat).Quo(n, t.of).IsInt() != t.want }
	return !beyond(s.low, -1) && !beyond(s.high, 1) && !slices.ContainsFunc(s.divisors, fails)
}

func (b bound) negated() bound {
	if b.value != nil {
		b.value = new(big.Rat).Neg(b.value)
	}
	return b
}

// within keeps the unsigned decimals between two bounds.
func (d *Document) within(sizes expr.ID, low, high bound) expr.ID {
	if high.value != nil && high.value.Sign() < 0 {
		return expr.Nothing
	}
	if low.value != nil && (low.value.Sign() > 0 || low.value.Sign() == 0 && low.strict) {
		sizes = d.t.Both(sizes, d.above(low))
	}
	if high.value != nil {
		sizes = d.t.Except(sizes, d.above(bound{high.value, !high.strict}))
	}
	return sizes
}

// above matches the unsigned decimals from a bound up, among those with no leading zero.
func (d *Document) above(b bound) expr.ID {
	t := d.t
	places, _ := b.value.FloatPrec()
	whole, fraction, _ := strings.Cut(b.value.FloatString(places), ".")

	// Going backward, rest matches what may follow when all digits so far equal the bound's.
	rest := d.digits
	if b.strict {
		rest = t.Sequence(t.Star(t.Text("0")), t.Range('1', '9'), d.digits)
	}
	for _, digit := range slices.Backward([]byte(fraction)) {
		rest = t.Either(t.Sequence(t.Range(digit, digit), rest), t.Sequence(t.Range(digit+1, '9'), d.digits))
	}
	if rest = t.Sequence(t.Text("."), rest); fraction == "" && !b.strict {
		rest = d.fraction
	}
	for i, digit := range slices.Backward([]byte(whole)) {
		left := len(whole) - 1 - i
		rest = t.Either(t.Sequence(t.Range(digit, digit), rest), t.Sequence(t.Range(digit+1, '9'), t.Repeat(d.digit, left, left), d.fraction))
	}
	return t.Either(rest, t.Sequence(t.Repeat(d.digit, len(whole)+1, expr.Unbounded), d.fraction))
}
