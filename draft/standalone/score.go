package standalone

import (
	"context"
	"fmt"
	"slices"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/exec"
)

// Score implements draft.Scorer. It goes on for the whole block, also where Propose would give up.
func (s *session) Score(ctx context.Context, text []int32, visit func([]float32)) error {
	d := s.drafter
	depth := min(len(text)-1, block-1, d.info.Context-len(s.tokens))
	if unknown := slices.IndexFunc(text, func(token int32) bool { return token < 0 || int(token) >= d.info.Vocabulary }); unknown >= 0 {
		depth = min(depth, unknown) // It has no embedding for the target's padding.
	}
	if depth < 1 {
		return nil
	}
	if err := s.score(ctx, text[:depth], visit); err != nil {
		s.restart() // Its sequence may be in the middle of a pass.
		return fmt.Errorf("standalone: %w", err)
	}
	return nil
}

// score runs the token before each position, on a fork of the committed text.
func (s *session) score(ctx context.Context, previous []int32, visit func([]float32)) error {
	d := s.drafter
	const noToken = -1 // It takes back any anchor that has run.
	if err := d.prefill(ctx, &job{Request: draft.Request{Anchor: noToken}, session: s}, 0); err != nil {
		return err
	}
	fork, err := exec.Tentative(s.sequence, s.ran)
	if err != nil {
		return err
	}
	defer fork.Close()
	position := s.ran
	for chunk := range slices.Chunk(previous, d.info.MaxRows) {
		d.reset()
		d.batch.AddChain(fork, position, chunk)
		for row := range chunk {
			d.batch.Logits = append(d.batch.Logits, row)
		}
		result, err := d.run(ctx)
		if err != nil {
			return err
		}
		for row := range chunk {
			logits, err := result.Logits(row)
			if err != nil {
				return err
			}
			visit(logits[:d.vocabulary])
		}
		position += len(chunk)
	}
	return nil
}
