package stepwise

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/target"
)

// A doubt is a setting with two readings, the more usual first. The wrong one gives no error, only fewer accepted guesses.
type doubt struct {
	about    string
	readings [2]reading
	depth    int // of the first guess that it changes
	remedy   string
}

type reading struct {
	name  string
	apply func()
}

const (
	fewestTrialTokens, mostTrialTokens = 32, 160
	trialRows                          = 16 // in a pass of the target, and anchors in a draft
)

// A trial is a text with the target's captures, and its best token after each position.
type trial struct {
	tokens, best []int32
	states       capture.States
}

// settle decides each doubt by a trial on the sample, or failing that by custom, and notes which.
func (d *Drafter) settle(ctx context.Context, t target.Target, text []int32, taps []int, doubts []doubt) error {
	for _, doubt := range doubts {
		doubt.readings[0].apply()
	}
	var tr *trial
	if text = text[:min(len(text), mostTrialTokens, d.target.Context)]; len(doubts) > 0 && len(text) >= fewestTrialTokens {
		var err error
		if tr, err = runTrial(ctx, t, text, check.Captured(taps)); err != nil {
			return err
		}
	}
	for _, doubt := range doubts {
		winner, reason, err := d.judge(ctx, tr, doubt)
		if err != nil {
			return err
		}
		doubt.readings[winner].apply()
		note := fmt.Sprintf("%s: %s rather than %s, %s", doubt.about, doubt.readings[winner].name, doubt.readings[1-winner].name, reason)
		if doubt.remedy != "" {
			note += "; " + doubt.remedy
		}
		d.notes = append(d.notes, note)
	}
	return nil
}

func runTrial(ctx context.Context, t target.Target, text []int32, layers []int) (*trial, error) {
	sequence, err := t.NewSequence()
	if err != nil {
		return nil, err
	}
	defer sequence.Close()
	tr, info, rows := &trial{tokens: text}, t.Info(), trialRows
	if info.MaxRows > 0 {
		rows = min(rows, info.MaxRows)
	}
	var values []float32
	for tokens := range slices.Chunk(text, rows) {
		pass := target.Pass{Layers: layers}
		for i, token := range tokens {
			pass.Rows = append(pass.Rows, target.Row{Sequence: sequence, Token: token, Position: len(tr.best) + i, Parent: i - 1})
			pass.Logits = append(pass.Logits, i)
		}
		out, err := t.Forward(ctx, pass)
		if err != nil {
			return nil, err
		}
		for logits := range slices.Chunk(out.Logits, info.Vocabulary) {
			best, _ := sample.Argmax(logits)
			tr.best = append(tr.best, best)
		}
		values = out.Captures.AppendTo(values)
		if err := sequence.Commit(pass.Logits); err != nil {
			return nil, err
		}
	}
	tr.states, err = capture.New(layers, info.Hidden, values)
	return tr, err
}

// judge compares the chances that two readings give to the target's best tokens, position by position. The usual
// reading stands unless the difference is clear.
func (d *Drafter) judge(ctx context.Context, tr *trial, doubt doubt) (winner int, reason string, err error) {
	const floor, margin = 0.01, 2.5 // The floor keeps one miss from deciding, and the margin is in standard errors.
	if tr == nil {
		return 0, "which is usual; there was no text to try both on", nil
	}
	var chances [2][]float64
	for i, reading := range doubt.readings {
		reading.apply()
		if chances[i], err = d.try(ctx, tr, doubt.depth); err != nil {
			return 0, "", err
		}
	}
	var sum, squares float64
	var means [2]float64
	n := float64(len(chances[0]))
	for i := range chances[0] {
		gain := math.Log((chances[1][i] + floor) / (chances[0][i] + floor))
		sum, squares = sum+gain, squares+gain*gain
		means[0], means[1] = means[0]+chances[0][i]/n, means[1]+chances[1][i]/n
	}
	if standardError := math.Sqrt((squares - sum*sum/n) / (n * (n - 1))); !(math.Abs(sum/n) > margin*standardError) || max(means[0], means[1]) < 2*floor {
		return 0, "which is usual; a trial could not tell them apart", nil
	}
	if sum > 0 {
		winner = 1
	}
	return winner, fmt.Sprintf("which guessed better in a trial (giving the target's tokens %.0f%% against %.0f%%)", 100*means[winner], 100*means[1-winner]), nil
}

// try returns, for anchors all along the text, the chance of the target's best token at a depth of 1 or 2.
func (d *Drafter) try(ctx context.Context, tr *trial, depth int) (chances []float64, err error) {
	whole := &session{drafter: d}
	defer whole.Close()
	if err := whole.Commit(tr.tokens, tr.states); err != nil {
		return nil, err
	}
	if err := whole.catchUp(0); err != nil {
		return nil, err
	}
	for first := 1; first+depth <= len(tr.tokens); first += trialRows {
		more, err := d.tryAnchors(ctx, tr, whole, first, min(first+trialRows, len(tr.tokens)-depth+1), depth)
		if err != nil {
			return nil, err
		}
		chances = append(chances, more...)
	}
	return chances, nil
}

func (d *Drafter) tryAnchors(ctx context.Context, tr *trial, whole *session, from, to, depth int) (chances []float64, err error) {
	d.requests, d.sessions = d.requests[:0], d.sessions[:0]
	for position := from; position < to; position++ {
		fork, err := whole.Fork(position)
		if err != nil {
			return nil, err
		}
		defer fork.Close()
		d.requests = append(d.requests, draft.Request{Anchor: tr.tokens[position], Position: position, Guesses: depth, Depth: depth})
		d.sessions = append(d.sessions, fork.(*session))
	}
	scores := make([]float32, d.target.Vocabulary)
	err = d.grow(func(level int, logits backend.Tensor) error {
		if level+1 < depth {
			d.beam.Force(&d.pass, level, tr.tokens[from+level+1:to+level+1]...)
			return nil
		}
		for row := range logits.Rows {
			if err := d.tables.Spread(&d.pass, scores, logits.Slice(row, 1)); err != nil {
				return err
			}
			chances = append(chances, math.Exp(float64(scores[tr.best[from+row+level]])-sample.LogSumExp(scores)))
		}
		return ctx.Err()
	})
	return chances, err
}
