package eval

import (
	"context"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
)

// A runner decodes at one variant. Its Decoder lasts, so that a controller keeps what it has measured.
type runner struct {
	variant
	drafter draft.Drafter
	decoder *specdec.Decoder
	// proposals has those of the last request, if it is traced.
	proposals map[int][]draft.Node
	// What the drafter remembers: after the warm-up, and within the prompt in hand.
	warm, current memory
}

type runners []*runner

// newRunners returns one for each variant of the contenders, warmed up if it is to be. Close them even after an error.
func (e *evaluation) newRunners(ctx context.Context, contenders []contender, traced bool) (all runners, err error) {
	for _, c := range contenders {
		for _, v := range c.variants {
			r := &runner{variant: v, drafter: c.drafter}
			var drafter draft.Drafter
			drafter, r.proposals = e.watch(c.drafter, v, nil, traced)
			if r.decoder, err = newDecoder(e.model, drafter); err != nil {
				return all, err
			}
			all = append(all, r)
			if v.Start != startWarm {
				continue
			}
			if err := e.warm(ctx, r); err != nil {
				return all, err
			}
		}
	}
	return all, nil
}

func (all runners) rewind() error {
	for _, r := range all {
		if err := r.rewind(); err != nil {
			return err
		}
	}
	return nil
}

func (all runners) close() {
	for _, r := range all {
		r.decoder.Close()
		r.current.close()
		r.warm.close()
	}
}

func (r *runner) run(ctx context.Context, request specdec.Request) (result *specdec.Result, pieces []string, err error) {
	clear(r.proposals)
	request.Speculation, request.CacheSalt = r.speculation(), r.current.salt
	result, err = decode(ctx, r.decoder, request, func(chunk specdec.Chunk) error {
		pieces = appendPieces(pieces, chunk)
		return nil
	})
	return result, pieces, err
}
