package eval

import (
	"context"
	"fmt"
	"slices"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
)

// newDecoder keeps no prefixes: they would flatter the time to the first token, and hold memory.
func newDecoder(model *specdec.Model, drafter draft.Drafter) (*specdec.Decoder, error) {
	return specdec.NewDecoder(model, drafter, specdec.Options{PrefixBytes: -1})
}

// decode runs one request alone, and passes each of its chunks to visit.
func decode(ctx context.Context, decoder *specdec.Decoder, request specdec.Request, visit func(specdec.Chunk) error) (*specdec.Result, error) {
	generation, err := decoder.Start(request)
	if err != nil {
		return nil, err
	}
	defer generation.Close()
	for {
		if err := decoder.Round(ctx); err != nil {
			return nil, err
		}
		chunk, err := generation.Take()
		if err == nil {
			err = visit(chunk)
		}
		if err != nil || chunk.Result != nil {
			return chunk.Result, err
		}
	}
}

// prefill passes visit the states of tokens, a chunk at a time, with the position of the chunk's first.
func prefill(ctx context.Context, model *specdec.Model, tokens []int32, layers []int, visit func(int, capture.States) error) error {
	decoder, err := newDecoder(model, nil)
	if err != nil {
		return err
	}
	defer decoder.Close()
	position := 0
	_, err = decode(ctx, decoder, specdec.Request{Tokens: tokens, Layers: layers, PromptOnly: true}, func(chunk specdec.Chunk) error {
		position += chunk.Captures.Len()
		return visit(position-chunk.Captures.Len(), chunk.Captures)
	})
	return err
}

// A batch generates plain answers for several dialogues at once, and hands them on in their order.
type batch struct {
	*plan
	// folder has the answers of earlier runs. If record is set, it takes the new ones, with their states.
	folder *folder
	record bool
	resume func(unit) (*dialogue, error)
	done   func(*dialogue) error

	decoder *specdec.Decoder
	queue   []*slot // begun and not yet handed on
}

// A slot is a dialogue in a batch. It is finished when it has no generation.
type slot struct {
	*dialogue
	turn       *turn
	generation *specdec.Generation
	recording  *recording
}

func (b *batch) run(ctx context.Context, units []unit) (err error) {
	if b.decoder, err = newDecoder(b.model, nil); err != nil {
		return err
	}
	defer b.close()
	for len(units)+len(b.queue) > 0 && err == nil {
		switch {
		case len(b.queue) > 0 && b.queue[0].generation == nil:
			err = b.done(b.queue[0].dialogue)
			b.queue = slices.Delete(b.queue, 0, 1)
		case len(units) > 0 && b.running() < b.Batch:
			s := &slot{}
			if s.dialogue, err = b.resume(units[0]); err == nil {
				units, b.queue = units[1:], append(b.queue, s)
				err = b.start(s)
			}
		default:
			err = b.round(ctx)
		}
	}
	return err
}

func (b *batch) running() int {
	n := 0
	for _, s := range b.queue {
		if s.generation != nil {
			n++
		}
	}
	return n
}

// start begins the dialogue's first turn that neither it nor the folder has.
func (b *batch) start(s *slot) (err error) {
	s.generation, s.recording = nil, nil
	for s.turn = b.next(s.dialogue); s.turn != nil; s.turn = b.next(s.dialogue) {
		if !s.recall(s.turn) {
			if !b.folder.has(s.turn) {
				break
			}
			if err := b.folder.recall(s.turn); err != nil {
				return err
			}
		}
		s.turns = append(s.turns, *s.turn)
	}
	if s.turn == nil {
		return nil
	}
	request := s.turn.request
	if b.record {
		if s.recording, err = b.folder.startRecording(s.dialogue, s.turn); err != nil {
			return err
		}
		request.Layers = b.folder.Layers
	}
	s.generation, err = b.decoder.Start(request)
	return err
}

func (b *batch) round(ctx context.Context) error {
	if err := b.decoder.Round(ctx); err != nil {
		return err
	}
	for _, s := range b.queue {
		if s.generation == nil {
			continue
		}
		chunk, err := s.generation.Take()
		if err == nil && s.recording != nil {
			err = s.recording.add(chunk)
		}
		if err != nil {
			return fmt.Errorf("%v: %w", s.turn.turnName, err)
		}
		if chunk.Result != nil {
			if err := b.finishTurn(s, chunk.Result); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *batch) finishTurn(s *slot, result *specdec.Result) error {
	s.turn.answered(result)
	if s.recording != nil {
		if err := b.folder.finishRecording(s.recording, s.turn.entry(s.Prompt)); err != nil {
			return err
		}
	}
	s.turns = append(s.turns, *s.turn)
	return b.start(s)
}

func (b *batch) close() {
	b.decoder.Close()
	for _, s := range b.queue {
		if s.recording != nil && s.recording.writer != nil {
			s.recording.writer.Discard()
		}
	}
}
