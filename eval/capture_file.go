package eval

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/specdec/specdec/capture"
)

// format is that of the safetensors files.
func (c *capturer) format() capture.Format {
	m := &c.folder.manifest
	format := capture.Format{Layers: m.Layers, Hidden: m.Hidden, BF16: m.BF16, Final: m.Final, LossMask: m.LossMask}
	if m.Layout == SpeculatorsLayout { // It takes its targets from a further layer, which must be the model's last.
		format.Layers = append(slices.Clip(m.Layers), c.model.Target.Info().Layers-1)
	}
	return format
}

func (c *capturer) writeFile(ctx context.Context, e capture.Entry) error {
	path := c.folder.path(e.File)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	if c.folder.Layout == SpecForgeLayout {
		return c.writeSpecForge(ctx, e)
	}
	writer, err := c.format().Create(path)
	if err != nil {
		return err
	}
	defer writer.Discard()
	err = c.eachChunk(ctx, e, func(start int, states capture.States, final []float32) error {
		return writer.WriteAll(e.Tokens[start:][:states.Len()], states, final, e.PromptLength-start)
	})
	if err != nil {
		return err
	}
	return writer.Close()
}

// eachChunk passes visit the states of an entry's rows, and their final ones if those are wanted. It runs the whole
// text, since generating an answer never runs its last token.
func (c *capturer) eachChunk(ctx context.Context, e capture.Entry, visit func(start int, states capture.States, final []float32) error) error {
	tokens, layers, hidden := e.Tokens[:max(e.Start+e.Rows, 1)], c.format().Layers, c.folder.Hidden
	layers = slices.Compact(slices.Sorted(slices.Values(layers)))
	keep := func(position int, chunk capture.States, final []float32) error {
		start, end := max(position, e.Start)-position, min(position+chunk.Len(), e.Start+e.Rows)-position
		if start >= end {
			return nil
		}
		if final != nil {
			final = final[start*hidden : end*hidden]
		}
		kept, err := chunk.Select(span(start, end), layers)
		if err != nil {
			return err
		}
		return visit(position+start, kept, final)
	}
	if !c.folder.Final {
		return prefill(ctx, c.model, tokens, layers, func(position int, chunk capture.States) error { return keep(position, chunk, nil) })
	}
	const chunkRows = 256
	history, position := c.model.NewCache(), 0
	defer history.Close()
	for chunk := range slices.Chunk(tokens, chunkRows) {
		final, states, err := c.model.CallCapturing(chunk, history, layers)
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = keep(position, states, final)
		}
		if position += len(chunk); err != nil {
			return err
		}
	}
	return nil
}
