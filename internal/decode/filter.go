package decode

import (
	"math"
	"slices"

	"github.com/specdec/specdec/internal/exec"
)

// filters reports whether some token may be banned in a pass with that many guesses, or in one that is queued behind it.
// Where none is, the filter changes no choice, so it does not matter in which round it is switched on or off.
func (g *Generation) filters(guesses int) bool {
	return g.early() || g.Matcher != nil && g.Matcher.FreeTokens() < guesses+2
}

// early reports whether the answer has too few tokens to end with its next.
func (g *Generation) early() bool { return len(g.Notes) < g.MinTokens }

func (g *Generation) mayEnd() bool { return !g.early() && (g.Matcher == nil || g.Matcher.MayEnd()) }

// Allows reports whether a token may be the answer's next.
func (g *Generation) Allows(token int32) (bool, error) {
	if slices.Contains(g.endTokens, token) {
		return g.mayEnd(), nil
	}
	if g.Matcher == nil {
		return true, nil
	}
	_, allowed, err := g.Matcher.Next(g.Matcher.State(), token)
	return allowed, err
}

// Mask has every token that Allows does.
func (g *Generation) Mask() (exec.Mask, error) {
	if g.mask == nil {
		g.mask = make(exec.Mask, (g.vocabulary+63)/64)
	}
	if g.Matcher == nil || g.Matcher.Free() {
		for i := range g.mask {
			g.mask[i] = math.MaxUint64
		}
	} else {
		allowed, err := g.Matcher.Mask()
		if err != nil {
			return nil, err
		}
		clear(g.mask[copy(g.mask, allowed):])
	}
	for _, token := range g.endTokens {
		g.mask.Set(token, g.mayEnd())
	}
	return g.mask, nil
}
