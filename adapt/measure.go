package adapt

import (
	"bytes"
	"context"
	"os"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/draft/ngram"
	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/ridge"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
)

// writeBest writes the drafter with whichever map is accepted most on the held-out texts.
func (r *run) writeBest(ctx context.Context, candidates [][]float32, heldOut []text) (adapted.Record, error) {
	m := adapted.Map{
		Record: adapted.Record{
			Version: adapted.Version, Target: r.model.Name, TargetDigest: r.model.Digest,
			Drafter: r.donor.drafter.Name, Donor: r.donor.Name, Tokens: r.state.Tokens, Setup: r.state.Setup,
		},
		Taps: r.state.Taps, TargetLayers: r.info.Layers, TargetHidden: r.info.Hidden,
	}
	var best weight.Tensor
	for _, weights := range candidates {
		m.Weights = r.asStored(weights)
		got, err := r.measure(ctx, m, heldOut)
		if err != nil {
			return m.Record, err
		}
		if got > m.Acceptance {
			m.Acceptance, best = got, m.Weights
		}
	}
	block := r.donor.drafter.Block
	lookup, err := acceptance(ctx, ngram.New(ngram.Options{Block: block}), block, heldOut)
	if err != nil {
		return m.Record, err
	}
	m.Weights, m.LookupAcceptance = best, lookup
	return m.Record, r.out.write(m, r.donor)
}

// asStored is a map in BF16, unless the one that it replaces was in float32.
func (r *run) asStored(weights []float32) weight.Tensor {
	if old, _ := r.donor.drafterFiles.Tensor(adapted.MapName); old.Encoding == weight.F32 {
		return ridge.Tensor(weights, r.inputs())
	}
	return weight.Tensor{Encoding: weight.BF16, Shape: []int{r.channels, r.inputs()}, Data: bytes.NewReader(weight.AppendBF16(nil, weights))}
}

// measure writes a drafter aside, and loads it as a user would.
func (r *run) measure(ctx context.Context, m adapted.Map, heldOut []text) (float64, error) {
	trial := folder{path: r.out.join(trialFolder)}
	if err := os.MkdirAll(trial.path, 0o750); err != nil {
		return 0, err
	}
	defer os.RemoveAll(trial.path)
	if err := trial.write(m, r.donor); err != nil {
		return 0, err
	}
	source, err := models.Open(trial.path, models.Options{Device: r.donor.Device, Quant: r.model.Quant})
	if err != nil {
		return 0, err
	}
	defer source.Close()
	drafter, err := dflash.New(source, r.model.Target, dflash.Options{})
	if err != nil {
		return 0, err
	}
	defer drafter.Close()
	return acceptance(ctx, drafter, drafter.Info().Block, heldOut)
}

// acceptance replays answers through a drafter, and returns the tokens a round that chains of some rows would give.
// Decoding is exact, so these are the counts of a live run.
func acceptance(ctx context.Context, drafter draft.Drafter, block int, texts []text) (float64, error) {
	tokens, rounds := 0, 0
	for _, t := range texts {
		n, err := replay(ctx, drafter, block, t)
		if err != nil {
			return 0, err
		}
		tokens, rounds = tokens+len(t.Tokens)-t.Prompt-1, rounds+n
	}
	return max(1, float64(tokens)/float64(max(rounds, 1))), nil
}

func replay(ctx context.Context, drafter draft.Drafter, block int, t text) (rounds int, err error) {
	session, err := drafter.NewSession()
	if err != nil {
		return 0, err
	}
	defer session.Close()
	layers, last := drafter.Info().Layers, len(t.Tokens)-1
	for committed, anchor := 0, t.Prompt; anchor < last; anchor, rounds = anchor+1, rounds+1 {
		var rows []int
		for position := committed; position < anchor; position++ {
			rows = append(rows, position)
		}
		states, err := t.states.Select(rows, layers)
		if err == nil {
			err = session.Commit(t.Tokens[committed:anchor], states)
		}
		if err != nil {
			return 0, err
		}
		request := draft.Request{Session: session, Anchor: t.Tokens[anchor], Position: anchor, Guesses: block - 1, Depth: block - 1, Tree: &draft.Tree{}}
		if err := drafter.Propose(ctx, []draft.Request{request}); err != nil {
			return 0, err
		}
		committed = anchor
		for _, guess := range request.Tree.Nodes {
			if anchor+1 == last || guess.Token != t.Tokens[anchor+1] {
				break
			}
			anchor++
		}
	}
	return rounds, nil
}
