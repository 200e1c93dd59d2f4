package eval

import (
	"encoding/json"
	"fmt"
	"slices"
)

// A result is what a unit gave. It is a line of the saved results.
type result struct {
	Unit    int      `json:"unit"`
	Answers []answer `json:"answers"`
	// Skipped is the turn that ended the conversation early, if any.
	Skipped *Skip `json:"skipped,omitempty"`
}

// A Skip is a turn that could not be run. The prompt's later turns are left out too.
type Skip struct {
	Suite  string `json:"suite"`
	ID     string `json:"id"`
	Turn   int    `json:"turn"`
	Reason string `json:"reason"`
}

// String names the turn and the reason.
func (s Skip) String() string { return turnName{s.Suite, s.ID, s.Turn, 1}.String() + ": " + s.Reason }

// A turnName identifies an answer. Turns and samples count from 1.
type turnName struct {
	Suite  string `json:"suite"`
	ID     string `json:"id"`
	Turn   int    `json:"turn"`
	Sample int    `json:"sample"`
}

func (n turnName) String() string {
	name := fmt.Sprintf("%s, prompt %s", printable(n.Suite), printable(n.ID))
	if n.Turn > 1 {
		name += fmt.Sprint(", turn ", n.Turn)
	}
	if n.Sample > 1 {
		name += fmt.Sprint(", sample ", n.Sample)
	}
	return name
}

// An answer is a line of answers.jsonl. Every drafter gives the same text, so it stands once.
type answer struct {
	turnName
	Category string `json:"category,omitempty"`
	// Temperature is set in a sweep's answers.jsonl alone.
	Temperature  *float64 `json:"temperature,omitempty"`
	Seed         uint64   `json:"seed"`
	Prompt       string   `json:"prompt"`
	PromptLength int      `json:"prompt_length"`
	Text         string   `json:"text"`
	Tokens       []int32  `json:"token_ids"`
	FinishReason string   `json:"finish_reason"`
	Looping      bool     `json:"looping"`
	Plain        *times   `json:"plain_seconds,omitempty"`
	// Runs are in the order of the setup's variants.
	Runs   []rounds        `json:"runs"`
	Source json.RawMessage `json:"source,omitempty"`

	// The rest is only in the saved results, so that a report needs no model. Pieces is each token's text.
	Pieces []string `json:"pieces,omitempty"`
	// A traced answer has the target's entropy at each token, and the text of every token that it or a guess has.
	Entropy []float32        `json:"entropy,omitempty"`
	Words   map[int32]string `json:"words,omitempty"`
}

// rounds is how one variant reached an answer. Each round adds its accepted guesses and one more token.
// The zero value is a gap, for a variant that has not yet run.
type rounds struct {
	Draft string `json:"draft"`
	// DraftBlock is 0 unless the drafter ran at another block size than its own.
	DraftBlock int `json:"draft_block,omitempty"`
	Setting
	Accepted []int  `json:"accepted_by_round"`
	Drafted  []int  `json:"drafted_by_round"`
	Times    *times `json:"seconds,omitempty"`
	// Plain takes the place of the answer's for a variant that was timed later, beside a plain run of its own.
	Plain *times `json:"plain_seconds,omitempty"`
	Trace *trace `json:"trace,omitempty"`
}

func (r *rounds) isGap() bool { return r.Draft == "" }

// lacks lists the variants that have still to run on the result's answers, or to be traced.
func (r *result) lacks(s *setup) (variants []int) {
	for i, v := range s.Variants {
		if slices.ContainsFunc(r.Answers, func(a answer) bool { return a.Runs[i].isGap() || s.traces(v) && a.Runs[i].Trace == nil }) {
			variants = append(variants, i)
		}
	}
	return variants
}

// times are in seconds. Decode is all that follows the first token, and includes the last three.
type times struct {
	FirstToken float64 `json:"first_token"`
	Decode     float64 `json:"decode"`
	Draft      float64 `json:"draft"`
	Verify     float64 `json:"verify"`
	Rollback   float64 `json:"rollback"`
}

func (t *times) add(other *times) {
	t.FirstToken += other.FirstToken
	t.Decode += other.Decode
	t.Draft += other.Draft
	t.Verify += other.Verify
	t.Rollback += other.Rollback
}

// check keeps a damaged line from reaching code that indexes by its counts.
func (a *answer) check(s *setup) error {
	timed := s.Mode == modeLive
	ok := len(a.Runs) == len(s.Variants) && len(a.Tokens) > 0 && (a.Plain != nil) == timed
	for _, r := range a.Runs {
		if r.isGap() {
			continue
		}
		tokens := 1
		for _, accepted := range r.Accepted {
			ok = ok && accepted >= 0 && accepted < len(a.Tokens)
			tokens += accepted + 1
		}
		ok = ok && tokens == len(a.Tokens) && len(r.Drafted) == len(r.Accepted) && (r.Times != nil) == timed && (r.Trace == nil || r.Trace.fits(a))
	}
	if !ok {
		return fmt.Errorf("the counts of %v do not fit its tokens", a.turnName)
	}
	return nil
}

// isLooping reports whether an answer ends by repeating itself: at least half of the 8-token runs in its last
// 128 tokens stand twice before. Unlike a test for a period, that also finds loops with a counter in them.
func isLooping(tokens []int32) bool {
	const run, window = 8, 128
	seen := map[[run]int32]int{}
	runs, repeats := 0, 0
	for end := run; end <= len(tokens); end++ {
		key := [run]int32(tokens[end-run : end])
		if end > len(tokens)-window {
			runs++
			if seen[key] >= 2 {
				repeats++
			}
		}
		seen[key]++
	}
	return repeats >= run && 2*repeats >= runs
}
