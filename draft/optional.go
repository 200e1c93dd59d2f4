package draft

import "fmt"

// MaxRanks is the limit of Info.Ranks.
const MaxRanks = 64

// An Observer is a Session that learns from the target's best tokens. Info.Ranks switches the calls on.
type Observer interface {
	// Observe comes after a pass, and before the Commit of its tokens. It borrows its argument for the call.
	//
	// Under the controller it may be left out of a round without a draft: a device that runs ahead of the host keeps
	// no logits, and elsewhere such rounds spend at most 1% of their time on it. With a fixed block or tree it comes
	// for the prompt's last token and for every round.
	Observe(Ranked)
}

// Ranked is the target's best tokens after a text, and after each guess that was verified with it, accepted or not.
// They are the model's own, before any bias, penalty or noise.
type Ranked struct {
	// Text is the request's tokens so far. It ends with the anchor.
	Text    []int32
	Guesses []Node
	// Tokens and LogProbs have Width entries, best first, for the anchor and then for each guess.
	// Width is Info.Ranks, or the size of the vocabulary if that is less.
	Tokens   []int32
	LogProbs []float32
	Width    int
}

// After returns the best tokens after the guess with that index, or after Anchor, and their log-probabilities.
func (r Ranked) After(node int) (tokens []int32, logProbs []float32) {
	first := (node - Anchor) * r.Width
	return r.Tokens[first:][:r.Width], r.LogProbs[first:][:r.Width]
}

// Scoped is a Session that is told which request it serves, so that it can use a hint or remember earlier requests.
type Scoped interface {
	// Begin comes before the request's first Commit. A fork has committed a part of the prompt by then.
	Begin(Scope)
	// End comes after the request's last Commit. The session is then closed, or kept to be forked.
	// A request that is interrupted and resumed begins again, in another session.
	End()
}

// A Scope describes a request to a session. Its slices stay valid until End, and must not be changed.
type Scope struct {
	// Salt separates clients. What a drafter learns under one salt must not shape its guesses under another.
	Salt string
	// CopyOf, if set, is another salt. If nothing is remembered under Salt yet, its memory starts as a copy of that
	// one's. A Decoder never sets it: it is for evaluations, in which every prompt starts from the same memory.
	CopyOf string
	// Prompt is the request's prompt, and Hint the answer that its caller expects, if any.
	Prompt, Hint []int32
}

// CheckSession returns an error if a session lacks a method that its drafter's Info promises, as a wrapper's may.
func (i Info) CheckSession(s Session) error {
	if _, ok := s.(Observer); i.Ranks > 0 && !ok {
		return fmt.Errorf("drafter %s sets Info.Ranks, but its session is no draft.Observer", i.Name)
	}
	if _, ok := s.(Scoped); i.Remembers && !ok {
		return fmt.Errorf("drafter %s sets Info.Remembers, but its session is not draft.Scoped", i.Name)
	}
	return nil
}
