package server

import "github.com/specdec/specdec"

// figures say how speculation went, over all of a call's choices.
type figures struct {
	Rounds           int         `json:"rounds"`
	AcceptanceLength float64     `json:"acceptance_length"`
	Speculation      speculation `json:"speculative_decoding"`
}

// speculation has vLLM's names and meanings, so it leaves out the rounds that had no draft.
type speculation struct {
	Steps      int     `json:"num_spec_steps"`
	Drafted    int     `json:"num_draft_tokens"`
	Accepted   int     `json:"num_accepted_draft_tokens"`
	MeanLength float64 `json:"mean_acceptance_length"`
	Rate       float64 `json:"draft_acceptance_rate"`
	// Histogram counts the steps by how many guesses they accepted.
	Histogram []int `json:"acceptance_histogram"`
}

func newFigures(results ...*specdec.Result) *figures {
	rounds, s := 0, speculation{Histogram: []int{}}
	for _, result := range results {
		rounds += result.Stats.Rounds
		for round, drafted := range result.Stats.DraftedByRound {
			if drafted > 0 {
				s.add(drafted, result.Stats.AcceptedByRound[round])
			}
		}
	}
	per := func(count int) float64 { return float64(s.Accepted) / float64(max(count, 1)) }
	s.MeanLength, s.Rate = 1+per(s.Steps), per(s.Drafted)
	return &figures{Rounds: rounds, AcceptanceLength: 1 + per(rounds), Speculation: s}
}

func (s *speculation) add(drafted, accepted int) {
	s.Steps, s.Drafted, s.Accepted = s.Steps+1, s.Drafted+drafted, s.Accepted+accepted
	for len(s.Histogram) <= accepted {
		s.Histogram = append(s.Histogram, 0)
	}
	s.Histogram[accepted]++
}
