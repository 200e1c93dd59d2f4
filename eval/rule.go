package eval

import (
	"context"
	"math"
	"slices"

	"github.com/specdec/specdec/draft"
	loop "github.com/specdec/specdec/internal/decode"
)

// A Rule says how guesses are made and accepted at a temperature. The text is the same under all of them, and at
// temperature 0 so are the counts.
type Rule int

// The rules.
const (
	// Shared is how specdec decodes: the drafter adds the target's noise, and a guess must equal the target's token.
	Shared Rule = iota
	// Argmax is z-lab's: the drafter's likeliest token must equal the target's.
	Argmax
	// Rejection is DeepSpec's: a guess sampled from q is accepted with chance min(1, p/q). It is measured in a
	// replay of chains, and nothing decodes with it.
	Rejection
)

var ruleNames = []string{"shared", "argmax", "rejection"}

// String is the rule's name in flags and reports.
func (r Rule) String() string {
	if r < Shared || r > Rejection {
		return "unknown"
	}
	return ruleNames[r]
}

// MarshalText gives the rule's name.
func (r Rule) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads a rule's name.
func (r *Rule) UnmarshalText(name []byte) error {
	i := slices.Index(ruleNames, string(name))
	if i < 0 {
		return invalid("the rule is %q, and must be shared, argmax or rejection", name)
	}
	*r = Rule(i)
	return nil
}

// A watched drafter proposes under a rule, and can keep its proposals for a trace.
type watched struct {
	draft.Drafter
	rule Rule
	// scores is set if rejection is to be measured. Without a distribution a guess counts as certain, and for such
	// a guess rejection accepts exactly as often as Argmax.
	scores *scores
	// proposals is nil unless they are kept. It has them by their anchor's position.
	proposals  map[int][]draft.Node
	vocabulary int
}

// watch returns what to decode a variant with, and where its proposals are kept if it is traced.
func (e *evaluation) watch(drafter draft.Drafter, v variant, s *scores, traced bool) (draft.Drafter, map[int][]draft.Node) {
	if drafter == nil || v.Rule == Shared && !traced {
		return drafter, nil
	}
	w := &watched{Drafter: drafter, rule: v.Rule, vocabulary: e.model.Target.Info().Vocabulary}
	if v.Rule == Rejection && s != nil && s.temperature > 0 {
		w.scores = s
	}
	if traced {
		w.proposals = map[int][]draft.Node{}
	}
	return w, w.proposals
}

func (w *watched) Propose(ctx context.Context, requests []draft.Request) (err error) {
	for _, request := range requests {
		if w.scores != nil {
			err = w.proposeRejected(ctx, request)
		} else {
			if w.rule != Shared {
				request.Noise = draft.Noise{}
			}
			err = w.Drafter.Propose(ctx, []draft.Request{request})
		}
		if err == nil && w.proposals != nil {
			err = loop.Prune(request, w.vocabulary)
			w.proposals[request.Position] = slices.Clone(request.Tree.Nodes)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// proposeRejected proposes a chain that is accepted as far as rejection sampling would have got.
//
// Rejection sampling puts out a token y with chance p(y), and as an accepted guess with chance min(p(y), q(y)).
// So given the text, each of its tokens was an accepted guess with chance min(1, q/p), and a coin settles that.
func (w *watched) proposeRejected(ctx context.Context, request draft.Request) error {
	row, err := w.scores.at(ctx, request.Position)
	if err != nil || len(row) == 0 {
		return err
	}
	text, accepted := w.scores.text.tokens, true
	for depth := range min(request.Depth, w.Info().Block-1) {
		position, score := request.Position+1+depth, row[min(depth, len(row)-1)]
		if depth >= len(row) && position < len(text) {
			break // The drafter reaches no further.
		}
		const noToken = -1 // Its noise is independent of every token's.
		coin := math.Exp(-math.Exp(-request.Noise.Gumbel(position, noToken)))
		guess := score.rival
		if accepted = accepted && depth < len(row) && coin*w.scores.chances[position-w.scores.prompt] < score.chance; accepted {
			guess = text[position]
		}
		request.Tree.Add(guess, depth-1, 0)
	}
	return nil
}
