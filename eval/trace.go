package eval

import (
	"errors"
	"io"
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/journal"
)

// A trace is what one variant guessed on its way through an answer.
type trace struct {
	Rounds []tracedRound `json:"rounds"`
	// Ceilings has the rounds that each of ceilingWidths would take. It is nil if the drafter shows no distribution.
	Ceilings []int `json:"ceilings,omitempty"`
}

type tracedRound struct {
	Tokens   []int32   `json:"tokens"`
	Parents  []int     `json:"parents"`
	Chances  []float32 `json:"chances"`
	Accepted int       `json:"accepted"`
	// Rank is that of the round's last token in the drafter's list, or 0.
	Rank int `json:"rank,omitempty"`
}

// newTrace joins a lane's counts with its proposals. Scores may be nil.
func newTrace(l *lane, prompt int, s *scores) *trace {
	found, anchor := &trace{Rounds: []tracedRound{}}, prompt
	for i, accepted := range l.result.Stats.AcceptedByRound {
		round := tracedRound{Accepted: accepted}
		for _, node := range l.proposals[anchor][:l.result.Stats.DraftedByRound[i]] {
			chance := float64(node.Chance)
			if !(chance > 0) {
				chance = 0
			}
			round.Tokens, round.Parents = append(round.Tokens, node.Token), append(round.Parents, node.Parent)
			round.Chances = append(round.Chances, float32(min(chance, 1)))
		}
		if s != nil && accepted < len(s.rows[anchor]) {
			round.Rank = s.rows[anchor][accepted].rank
		}
		found.Rounds, anchor = append(found.Rounds, round), anchor+accepted+1
	}
	if s != nil {
		found.Ceilings = s.ceilings(l.Block)
	}
	return found
}

// fits keeps a damaged trace from reaching code that indexes by it.
func (t *trace) fits(a *answer) bool {
	tokens := 1
	for _, round := range t.Rounds {
		if round.Accepted < 0 || round.Accepted >= len(a.Tokens) ||
			len(round.Chances) != len(round.Tokens) || len(round.Parents) != len(round.Tokens) || checkParents(round.Parents) != nil {
			return false
		}
		tokens += round.Accepted + 1
	}
	return tokens == len(a.Tokens) && len(a.Entropy) == tokens && (t.Ceilings == nil || len(t.Ceilings) == len(ceilingWidths))
}

// spell notes the text of every token that a trace names.
func (a *answer) spell(t *trace, tokenizer *specdec.Tokenizer) {
	if a.Words == nil {
		a.Words = map[int32]string{}
	}
	add := func(tokens []int32) {
		for _, token := range tokens {
			if _, known := a.Words[token]; !known {
				a.Words[token] = strings.ToValidUTF8(string(tokenizer.Bytes(token)), "\uFFFD")
			}
		}
	}
	add(a.Tokens)
	for _, round := range t.Rounds {
		add(round.Tokens)
	}
}

// A checkedRound is a traced round beside its answer.
type checkedRound struct {
	tracedRound
	// anchor and last are indices in the answer: of the token before the round, and of the target's own.
	anchor, last int
	// at has the index that each guess is for, and right whether it and its ancestors are the answer's tokens.
	at    []int
	right []bool
	// wrong lists the guesses at the last token, if the target corrected them.
	wrong []int
}

func (a *answer) checked(t *trace) iter.Seq[checkedRound] {
	return func(yield func(checkedRound) bool) {
		anchor := 0
		for _, round := range t.Rounds {
			c := a.checkRound(round, anchor)
			if anchor = c.last; !yield(c) {
				return
			}
		}
	}
}

func (a *answer) checkRound(round tracedRound, anchor int) checkedRound {
	c, hit := checkedRound{tracedRound: round, anchor: anchor, last: anchor + round.Accepted + 1}, false
	for i, token := range round.Tokens {
		at, reached := anchor+1, true
		if parent := round.Parents[i]; parent != draft.Anchor {
			at, reached = c.at[parent]+1, c.right[parent]
		}
		c.at, c.right = append(c.at, at), append(c.right, reached && at < len(a.Tokens) && a.Tokens[at] == token)
		if reached && at == c.last {
			c.wrong, hit = append(c.wrong, i), hit || c.right[i]
		}
	}
	if hit { // An answer's last token counts as the target's own, even if it was guessed.
		c.wrong = nil
	}
	return c
}

// The kinds of token.
const (
	kindWordStart = "start of a word"
	kindInWord    = "rest of a word"
	kindNumber    = "number"
	kindMark      = "punctuation"
	kindSpace     = "white space"
	kindEnd       = "end of the answer"
)

var tokenKinds = []string{kindWordStart, kindInWord, kindNumber, kindMark, kindSpace, kindEnd}

// kind classes a token of the answer, other than the first.
func (a *answer) kind(i int) string {
	letter := func(r rune) bool { return unicode.IsLetter(r) || unicode.IsMark(r) || r == utf8.RuneError }
	word := a.Words[a.Tokens[i]]
	first, _ := utf8.DecodeRuneInString(word)
	before, _ := utf8.DecodeLastRuneInString(" " + a.Words[a.Tokens[i-1]])
	switch {
	case i == len(a.Tokens)-1 && a.FinishReason == string(specdec.FinishStop):
		return kindEnd
	case strings.TrimSpace(word) == "":
		return kindSpace
	case letter(first) && letter(before):
		return kindInWord
	case strings.ContainsFunc(word, letter):
		return kindWordStart
	case strings.ContainsFunc(word, unicode.IsDigit):
		return kindNumber
	}
	return kindMark
}

// A traceLine is a line of trace.jsonl: one round of one run.
type traceLine struct {
	Version int `json:"version"`
	turnName
	Category    string  `json:"category,omitempty"`
	Temperature float64 `json:"temperature"`
	Draft       string  `json:"draft"`
	DraftBlock  int     `json:"draft_block,omitempty"`
	Setting
	Round    int          `json:"round"`
	Position int          `json:"position"`
	Guesses  []traceGuess `json:"guesses"`
	Accepted int          `json:"accepted"`
	// The rest describes the target's own token, with which the round ends.
	Token     int32   `json:"target_token"`
	Text      string  `json:"target_text"`
	Kind      string  `json:"kind"`
	Corrected bool    `json:"corrected"`
	Rank      *int    `json:"rank"`
	Entropy   float32 `json:"entropy"`
}

type traceGuess struct {
	Token    int32    `json:"token"`
	Text     string   `json:"text"`
	Parent   int      `json:"parent"`
	Chance   *float32 `json:"chance"`
	Accepted bool     `json:"accepted"`
}

// orNull is nil for 0, which stands for unknown.
func orNull[T int | float32](value T) *T {
	if value == 0 {
		return nil
	}
	return &value
}

func (a *answer) traceLines(info suiteInfo, v variant, t *trace) (lines []traceLine) {
	for c := range a.checked(t) {
		token := a.Tokens[c.last]
		line := traceLine{
			Version: formatVersion, turnName: a.turnName, Category: a.Category, Temperature: info.Temperature,
			Draft: v.Draft, DraftBlock: v.DraftBlock, Setting: v.Setting,
			Round: len(lines) + 1, Position: c.anchor, Guesses: make([]traceGuess, len(c.Tokens)), Accepted: c.Accepted,
			Token: token, Text: a.Words[token], Kind: a.kind(c.last), Corrected: c.wrong != nil, Rank: orNull(c.Rank), Entropy: a.Entropy[c.last],
		}
		for i, guess := range c.Tokens {
			line.Guesses[i] = traceGuess{guess, a.Words[guess], c.Parents[i], orNull(c.Chances[i]), c.right[i] && c.at[i] < c.last}
		}
		lines = append(lines, line)
	}
	return lines
}

func (s *store) writeTrace(w io.Writer) (err error) {
	encoder := journal.NewEncoder(w)
	for suite, a := range s.answers(&err) {
		for i, r := range a.Runs {
			if r.Trace == nil {
				continue
			}
			for _, line := range a.traceLines(s.setup.Suites[suite], s.setup.Variants[i], r.Trace) {
				if failed := encoder.Encode(line); failed != nil {
					return errors.Join(err, failed)
				}
			}
		}
	}
	return err
}
