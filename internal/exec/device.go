package exec

import (
	"context"
	"errors"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/captured"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/target"
)

// device runs a built-in model and leaves its logits and captures on the model's device.
type device struct {
	model   nn.Parts
	info    target.Info
	chooser backend.Chooser // nil if the host samples

	// Results take turns, since a pass may start before the last one's tokens are read.
	results [2]deviceResult
	latest  int

	// Unlike the model's scratch memory, these are left alone by the passes of the model's other users.
	tokens, keptTaps, ranks ownTensor

	draws   []sample.Draw
	ranking sample.Ranking
}

func newDevice(model nn.Parts, info target.Info) *device {
	d := &device{model: model, info: info}
	d.chooser, _ = model.Device.(backend.Chooser)
	return d
}

func (d *device) Traits() Traits {
	traits := Traits{Pipelines: d.chooser != nil, Rewinds: d.model.Rewinds, PrefillRows: defaultPrefillRows}
	if _, static := d.model.Device.(backend.Static); static {
		traits.PrefillRows = d.info.MaxRows
	}
	return traits
}

func (d *device) Warming() bool {
	static, ok := d.model.Device.(backend.Static)
	return ok && static.Warming()
}

func (d *device) Start(ctx context.Context, b Batch) (Result, error) {
	last, r := &d.results[d.latest], &d.results[1-d.latest]
	r.discard()
	feed := nn.Feed{Hidden: b.Hidden}
	if b.After != nil {
		if b.After != Result(last) || last.arrival == nil || len(b.Rows) != len(last.draws.all) {
			return nil, errors.New("a pass can only follow the latest unfinished one, with a row for each of its draws")
		}
		feed.Tokens = backend.Dense(d.tokens.buffer, len(b.Rows), 1)
	}
	logits, taps, err := d.model.Queue(ctx, b.Pass, feed)
	if err == nil && b.After != nil {
		taps, err = d.keep(taps)
	}
	if err != nil {
		return nil, err
	}
	r.reset(d, &b, logits, taps)
	if d.chooser != nil {
		if r.arrival, err = d.choose(logits, &r.draws); err != nil {
			return nil, err
		}
	}
	if b.After != nil {
		last.followers = append(last.followers, b.Rows...)
	}
	d.latest = 1 - d.latest
	return r, nil
}

// keep copies captures out of the model's scratch memory.
func (d *device) keep(taps backend.Tensor) (backend.Tensor, error) {
	if taps.Cols == 0 {
		return taps, nil
	}
	kept, err := d.keptTaps.resize(d.model.Device, taps.Rows, taps.Cols)
	if err == nil {
		d.model.Device.Copy(kept, taps)
	}
	return kept, err
}

// choose queues the draws and the fetch of their tokens. A draw that needs the host is made greedily, and ignored.
func (d *device) choose(logits backend.Tensor, wanted *draws) (backend.Arrival, error) {
	d.draws = d.draws[:0]
	for i, draw := range wanted.all {
		if !draw.triedOnDevice() {
			draw = Draw{}
		}
		d.draws = append(d.draws, draw.Draw(wanted.positions[i], d.info.Vocabulary))
	}
	tokens, err := d.tokens.resize(d.model.Device, len(d.draws), 1)
	if err != nil {
		return nil, err
	}
	if len(d.draws) > 0 {
		d.chooser.Choose(tokens, logits, d.draws)
	}
	return d.chooser.Fetch(tokens)
}

func (d *device) Close() {
	for i := range d.results {
		d.results[i].discard()
	}
	d.tokens.free()
	d.keptTaps.free()
	d.ranks.free()
}

type deviceResult struct {
	executor *device
	draws    draws
	logits   backend.Tensor
	taps     captured.Table
	layers   []int

	arrival   backend.Arrival // nil once the tokens have arrived, or if the host samples
	tokens    []int32
	followers []target.Row // of a later pass, which runs these tokens

	// The row of logits that was read last is often asked for twice.
	row      []float32
	rowIndex int
}

func (r *deviceResult) reset(d *device, b *Batch, logits, taps backend.Tensor) {
	r.executor, r.logits, r.layers, r.row = d, logits, append(r.layers[:0], b.Layers...), nil
	r.tokens, r.followers = r.tokens[:0], r.followers[:0]
	r.taps.Reset(d.model.Device, taps)
	r.draws.keep(b)
}

func (r *deviceResult) Wait() (err error) {
	if r.arrival == nil {
		return r.executor.model.Device.Sync()
	}
	r.tokens, err = r.arrival(r.tokens)
	r.arrival = nil
	if err != nil {
		return err
	}
	for i, row := range r.followers {
		nn.SetToken(row.Sequence, r.tokens[i])
	}
	return nil
}

// discard ends a pass that nobody waited for. Its error is dropped, since a fault on the device fails later passes too.
func (r *deviceResult) discard() {
	if r.arrival != nil {
		r.followers = r.followers[:0]
		_ = r.Wait()
	}
}

func (r *deviceResult) Token(index int) (int32, error) {
	draw, choose := &r.draws.all[index], r.draws.choose
	if r.executor.chooser != nil && draw.triedOnDevice() {
		if r.tokens[index] < 0 {
			return 0, r.draws.noToken(index)
		}
		if allowed, err := draw.allows(r.tokens[index]); allowed || err != nil {
			return r.tokens[index], err
		}
		choose = r.draws.chooseMasked
	}
	logits, err := r.Logits(index)
	if err != nil {
		return 0, err
	}
	return choose(index, logits)
}

func (r *deviceResult) Logits(index int) (_ []float32, err error) {
	if r.row == nil || r.rowIndex != index {
		r.row, err = r.executor.model.Device.Read(r.logits.Slice(index, 1))
		r.rowIndex = index
	}
	return r.row, err
}

func (r *deviceResult) TopK(k, among int) (sample.Ranking, error) {
	d := r.executor
	scratch, err := d.ranks.resize(d.model.Device, 2*r.logits.Rows, min(k, among))
	if err == nil {
		err = backend.Rank(d.model.Device, &d.ranking, scratch, r.logits.Columns(0, among))
	}
	return d.ranking, err
}

func (r *deviceResult) Captures() (states capture.States) {
	if len(r.layers) > 0 {
		*opaque.OpenValue(&states) = captured.View{Device: &r.taps, Stored: r.layers, Layers: r.layers, Hidden: r.executor.info.Hidden}
	}
	return states
}

func (r *deviceResult) CapturesErr() error { return r.taps.Err() }

// An ownTensor is device memory that only grows.
type ownTensor struct{ buffer backend.Buffer }

// resize returns a dense tensor. Growth loses the contents.
func (t *ownTensor) resize(device backend.Memory, rows, cols int) (backend.Tensor, error) {
	if t.buffer == nil || t.buffer.Bytes() < rows*cols*backend.ElementBytes {
		buffer, err := device.Alloc(max(2*rows, 64) * cols * backend.ElementBytes)
		if err != nil {
			return backend.Tensor{}, err
		}
		t.free()
		t.buffer = buffer
	}
	return backend.Dense(t.buffer, rows, cols), nil
}

func (t *ownTensor) free() {
	if t.buffer != nil {
		t.buffer.Free()
		t.buffer = nil
	}
}
