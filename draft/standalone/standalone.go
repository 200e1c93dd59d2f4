// Package standalone drafts with a small model of the target's own family, one token a pass.
// It is classic speculative decoding, and the baseline for block drafters.
package standalone

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/internal/exec"
	"github.com/specdec/specdec/target"
)

const (
	block       = 16
	prefillRows = 256
)

// A Drafter drafts with a small model. Its sessions are draft.Forkers.
type Drafter struct {
	model      target.Target
	info       target.Info
	vocabulary int // that both models have

	executor exec.Executor

	jobs   []job
	ranked []*job // those with logits in the batch
	batch  exec.Batch
	path   []int
}

// New returns a drafter that runs small for t. They must have the same tokenizer, of which New can check
// only the size, and small's sequences must be target.Forkers, as those of built-in models are.
// The caller still owns small, and closes it after the drafter and its sessions.
func New(small, t target.Target) (*Drafter, error) {
	if small == nil || t == nil {
		return nil, errors.New("a standalone drafter needs a small model and a target")
	}
	d := &Drafter{model: small, info: small.Info(), vocabulary: min(small.Info().Vocabulary, t.Info().Vocabulary)}
	if err := check.Vocabulary(d.info.Vocabulary, t.Info().Vocabulary); err != nil {
		return nil, fmt.Errorf("the draft model does not fit the target: %w", err)
	}
	if d.info.MaxRows == 0 {
		d.info.MaxRows = prefillRows
	}
	sequence, err := small.NewSequence()
	if err != nil {
		return nil, err
	}
	defer sequence.Close()
	if _, ok := sequence.(target.Forker); !ok || d.info.MaxRows < 2 {
		return nil, errors.New("a draft model must take two rows a pass, and its sequences must implement target.Forker")
	}
	d.executor = exec.New(small)
	return d, nil
}

// Info describes the drafter.
func (d *Drafter) Info() draft.Info {
	footprints := slices.Clone(d.info.Footprints)
	for i := range footprints {
		// Guesses run on a fork. Sessions run their tokens late, so forks may each run the same ones.
		f := &footprints[i]
		if !f.Shared {
			f.PageBytes *= 2
		}
		f.FixedBytes, f.GuessBytes = 2*f.FixedBytes+3*f.PageBytes, 0
		if f.Window > 0 {
			f.Window += d.info.MaxRows
		}
		f.Shared = false
	}
	return draft.Info{Name: "standalone", Block: block, Footprints: footprints}
}

// NewSession starts an empty history.
func (d *Drafter) NewSession() (draft.Session, error) { return &session{drafter: d}, nil }

// Close frees the drafter's scratch memory on the small model's device.
func (d *Drafter) Close() error {
	d.executor.Close()
	return nil
}

// Propose decodes ahead for all requests together. In a tree, each guess's runners-up are leaves beside it.
func (d *Drafter) Propose(ctx context.Context, requests []draft.Request) error {
	for i, r := range requests {
		s, ok := r.Session.(*session)
		if !ok || s.drafter != d {
			return fmt.Errorf("standalone: %w", check.ErrForeign)
		}
		if err := check.Request(requests, i, len(s.tokens)); err != nil {
			return fmt.Errorf("standalone: %w", err)
		}
	}
	for batch := range slices.Chunk(requests, d.info.MaxRows/2) {
		if err := d.propose(ctx, batch); err != nil {
			return fmt.Errorf("standalone: %w", err)
		}
	}
	return nil
}

// A session runs its tokens only when a proposal needs them. Guesses run on a fork, so no row is ever rejected.
type session struct {
	drafter  *Drafter
	tokens   []int32
	sequence target.Sequence // nil while nothing has run
	// ran counts the sequence's tokens. After a proposal they include its anchor, which the target will commit next.
	ran    int
	anchor int32
	// The best tokens after that anchor answer a repeated request, as a sweep over settings makes.
	next         []int32
	nextLogProbs []float32
}

// expect takes back the anchor that has run, unless it is the given token.
func (s *session) expect(token int32) {
	if s.ran <= len(s.tokens) || s.anchor == token {
		return
	}
	earlier, err := s.sequence.(target.Forker).Fork(len(s.tokens))
	s.restart()
	if earlier != nil && err == nil {
		s.sequence, s.ran = earlier, len(s.tokens)
	}
}

func (s *session) Commit(tokens []int32, _ capture.States) error {
	for _, token := range tokens {
		if int(token) >= s.drafter.info.Vocabulary {
			token = 0 // the target's padding
		}
		s.expect(token)
		s.tokens = append(s.tokens, token)
	}
	return nil
}

// restart forgets what has run.
func (s *session) restart() {
	if s.sequence != nil {
		s.sequence.Close()
	}
	s.sequence, s.ran = nil, 0
}

func (s *session) Close() {
	s.restart()
	s.tokens = nil
}

// Fork shares what has run if the model can go back that far. Otherwise the fork runs the tokens again.
func (s *session) Fork(n int) (draft.Session, error) {
	if n < 0 || n > len(s.tokens) {
		return nil, nil
	}
	fork := &session{drafter: s.drafter, tokens: slices.Clone(s.tokens[:n])}
	if s.sequence != nil {
		sequence, err := s.sequence.(target.Forker).Fork(min(n, s.ran))
		if err != nil {
			return nil, err
		}
		if sequence != nil {
			fork.sequence, fork.ran = sequence, min(n, s.ran)
		}
	}
	return fork, nil
}

func (s *session) Bytes() int {
	if s.sequence == nil {
		return 4 * cap(s.tokens)
	}
	return 4*cap(s.tokens) + s.sequence.(target.Forker).Bytes()
}
