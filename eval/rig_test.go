package eval

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/ngram"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/journal"
	"github.com/specdec/specdec/target"
)

const (
	parrotEnd     = 299
	parrotContext = 400
)

// A parrot is a target in plain Go, the same on every machine. Its text repeats often, but not always.
type parrot struct {
	passes, rows int
	// fickle makes a row's token depend on the size of its pass.
	fickle bool
}

func parrotNext(token int32, position int) int32 {
	switch mix := int(token)*31 + position*17; {
	case mix%97 == 0:
		return parrotEnd
	case mix%5 == 0:
		return int32(66 + mix%11)
	}
	return 66 + (token+3)%11
}

func (*parrot) Info() target.Info {
	return target.Info{Layers: 3, Hidden: 2, Vocabulary: 300, Context: parrotContext, EndTokens: []int32{parrotEnd}, Trees: true}
}

func (*parrot) NewSequence() (target.Sequence, error) { return recordedSequence{}, nil }

// Forward gives layer l of a row the state (token, 1000×l + position).
func (p *parrot) Forward(_ context.Context, pass target.Pass) (target.Output, error) {
	p.passes, p.rows = p.passes+1, p.rows+len(pass.Rows)
	logits := make([]float32, 300*len(pass.Logits))
	for i, n := range pass.Logits {
		next := parrotNext(pass.Rows[n].Token, pass.Rows[n].Position)
		if p.fickle && len(pass.Logits) > 1 {
			next--
		}
		logits[300*i+int(next)] = 7
	}
	var values []float32
	for _, row := range pass.Rows {
		for _, layer := range pass.Layers {
			values = append(values, float32(row.Token), float32(1000*layer+row.Position))
		}
	}
	states, err := capture.New(pass.Layers, 2, values)
	return target.Output{Logits: logits, Captures: states}, err
}

func newParrot(tb testing.TB) (*specdec.Model, *parrot) {
	tokenizer, err := specdec.OpenTokenizer(tb.Context(), fixture.Dir("llama"), specdec.Options{})
	require.NoError(tb, err)
	p := &parrot{}
	return &specdec.Model{Target: p, Tokenizer: tokenizer, Name: "parrot", Digest: "parrot-1"}, p
}

// A mimic guesses the parrot's next `right` tokens, and then goes wrong. It takes the position from a layer's
// state, so it fails if it is given another's. Its sessions are no Forkers.
type mimic struct {
	layer, right int
	// tiring makes every third proposal of a session empty, so that sharing a session would change the counts.
	tiring bool
}

type mimicSession struct{ layer, next, proposals int }

func (m mimic) Info() draft.Info {
	return draft.Info{Name: fmt.Sprint("mimic", m.right), Layers: []int{m.layer}, Block: 8}
}

func (m mimic) NewSession() (draft.Session, error) { return &mimicSession{layer: m.layer}, nil }

func (m mimic) Propose(_ context.Context, requests []draft.Request) error {
	for _, r := range requests {
		s := r.Session.(*mimicSession)
		if s.proposals++; m.tiring && s.proposals%3 == 0 {
			continue
		}
		token := r.Anchor
		for i := range r.Depth {
			if token = parrotNext(token, s.next+i); i >= m.right {
				token = 1
			}
			r.Tree.Add(token, i-1, 0)
		}
	}
	return nil
}

func (s *mimicSession) Commit(tokens []int32, states capture.States) error {
	for i, token := range tokens {
		state := states.At(i, s.layer)
		if state[0] != float32(token) || int(state[1]) != 1000*s.layer+s.next {
			return fmt.Errorf("token %d at %d came with the state %v", token, s.next, state)
		}
		s.next++
	}
	return nil
}

func (*mimicSession) Close() {}

func lookup() draft.Drafter { return ngram.New(ngram.Options{}) }

// smallSuite has two categories, and a second turn in every third prompt.
func smallSuite(prompts int) Suite {
	suite := Suite{Name: "small"}
	for i := range prompts {
		p := Prompt{
			ID: fmt.Sprint("p", i+1), Category: []string{"even", "odd"}[i%2],
			Turns: []string{fmt.Sprintf("Say %d again and again.", int(math.Pow(7, float64(i%9))))}, Answers: []string{"No."},
			Source: fmt.Appendf(nil, `{"number":%d}`, i),
		}
		if i%3 == 0 {
			p.Turns, p.Answers = append(p.Turns, "Once more."), append(p.Answers, "Never.")
		}
		suite.Prompts = append(suite.Prompts, p)
	}
	return suite
}

func smallJob(tb testing.TB, prompts int) Job {
	return Job{Suites: []Suite{smallSuite(prompts)}, Out: filepath.Join(tb.TempDir(), "out"), MaxTokens: 40}
}

func replayOptions(tb testing.TB, prompts int) Options {
	return Options{Job: smallJob(tb, prompts), Drafters: []draft.Drafter{mimic{layer: 1, right: 3}, lookup()}, Replay: true}
}

func evaluate(tb testing.TB, model *specdec.Model, options Options) *Report {
	tb.Helper()
	report, err := Evaluate(tb.Context(), model, options)
	require.NoError(tb, err)
	return report
}

// readAnswers leaves out the times.
func readAnswers(tb testing.TB, dir string) []answer {
	var answers []answer
	for a, err := range journal.Read[answer](filepath.Join(dir, answersFile)) {
		require.NoError(tb, err)
		a.Plain = nil
		for i := range a.Runs {
			a.Runs[i].Times, a.Runs[i].Plain = nil, nil
		}
		answers = append(answers, a)
	}
	return answers
}

func readEntries(tb testing.TB, dir string) []capture.Entry {
	var entries []capture.Entry
	for entry, err := range capture.Entries(dir) {
		require.NoError(tb, err)
		entries = append(entries, entry)
	}
	return entries
}
