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
	trialRows                          = 16    // in a pass of the target, and anchors in a draft
	rare                               = 0.002 // a probability
)

// A trial is a text with the target's captures, and its likely tokens after each position.
type trial struct {
	tokens []int32
	likely []map[int]float64
	states capture.States
}

// likelyTokens gives the probabilities of all but the rare tokens.
func likelyTokens(logits []float32) map[int]float64 {
	least, likely := sample.LogSumExp(logits)+math.Log(rare), map[int]float64{}
	for token, logit := range logits {
		if above := float64(logit) - least; above > 0 {
			likely[token] = rare * math.Exp(above)
		}
	}
	return likely
}

// A mark compares the drafter's distribution at one position with the target's.
type mark struct {
	// fit is the log-likelihood that drafters are trained on, with a floor that keeps one miss from deciding.
	fit float64
	// overlap is the probability that the two have in common.
	overlap float64
}

func (tr *trial) mark(position int, logits []float32) (m mark) {
	total := sample.LogSumExp(logits)
	for token, p := range tr.likely[position] {
		q := math.Exp(float64(logits[token]) - total)
		m.fit, m.overlap = m.fit+p*math.Log(q+rare), m.overlap+min(p, q)
	}
	return m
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
			pass.Rows = append(pass.Rows, target.Row{Sequence: sequence, Token: token, Position: len(tr.likely) + i, Parent: i - 1})
			pass.Logits = append(pass.Logits, i)
		}
		out, err := t.Forward(ctx, pass)
		if err != nil {
			return nil, err
		}
		for logits := range slices.Chunk(out.Logits, info.Vocabulary) {
			tr.likely = append(tr.likely, likelyTokens(logits))
		}
		values = out.Captures.AppendTo(values)
		if err := sequence.Commit(pass.Logits); err != nil {
			return nil, err
		}
	}
	tr.states, err = capture.New(layers, info.Hidden, values)
	return tr, err
}

// judge compares two readings position by position. The usual one stands unless the difference is clear.
func (d *Drafter) judge(ctx context.Context, tr *trial, doubt doubt) (winner int, reason string, err error) {
	const standardErrors, leastOverlap = 2.5, 0.05 // A drafter that is never right shows nothing.
	if tr == nil {
		return 0, "which is usual; there was no text to try both on", nil
	}
	var marks [2][]mark
	for i, reading := range doubt.readings {
		reading.apply()
		if marks[i], err = d.try(ctx, tr, doubt.depth); err != nil {
			return 0, "", err
		}
	}
	var gain, square float64
	var overlaps [2]float64
	n := float64(len(marks[0]))
	for i, usual := range marks[0] {
		other := marks[1][i]
		gain, square = gain+(other.fit-usual.fit)/n, square+(other.fit-usual.fit)*(other.fit-usual.fit)/n
		overlaps[0], overlaps[1] = overlaps[0]+usual.overlap/n, overlaps[1]+other.overlap/n
	}
	if gain > 0 {
		winner = 1
	}
	if clearly := math.Abs(gain) > standardErrors*math.Sqrt((square-gain*gain)/(n-1)); !clearly || overlaps[winner] < max(overlaps[1-winner], leastOverlap) {
		return 0, "which is usual; a trial could not tell them apart", nil
	}
	return winner, fmt.Sprintf("which guessed better in a trial (agreeing with the target %.0f%% against %.0f%%)",
		100*overlaps[winner], 100*overlaps[1-winner]), nil
}

// try marks the guesses at some depth after anchors all along the text.
func (d *Drafter) try(ctx context.Context, tr *trial, depth int) (marks []mark, err error) {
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
		marks = append(marks, more...)
	}
	return marks, nil
}

func (d *Drafter) tryAnchors(ctx context.Context, tr *trial, whole *session, from, to, depth int) (marks []mark, err error) {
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
			marks = append(marks, tr.mark(from+row+level, scores))
		}
		return ctx.Err()
	})
	return marks, err
}
