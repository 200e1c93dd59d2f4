package exec

import (
	"context"
	"errors"
	"slices"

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
	chooser *chooser // nil if the host samples

	// Results take turns, since a pass may start before the last one's tokens are read.
	results [2]deviceResult
	latest  int

	// Unlike the model's scratch memory, these are left alone by the passes of the model's other users.
	keptTaps, keptLogits, ranks ownTensor

	score   Score
	ranking sample.Ranking
}

func newDevice(model nn.Parts, info target.Info) *device {
	d := &device{model: model, info: info}
	if c, ok := model.Device.(backend.Chooser); ok {
		d.chooser = &chooser{Chooser: c, memory: model.Device}
	}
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
		if b.After != Result(last) || !last.unfinished() || len(b.Rows) != len(last.draws.all) {
			return nil, errors.New("a pass can only follow the latest unfinished one, with a row for each of its draws")
		}
		if err := last.drawIfDue(); err != nil {
			return nil, err
		}
		feed.Tokens = d.chooser.tokens(&last.choices, len(b.Rows))
	}
	logits, taps, err := d.model.Queue(ctx, b.Pass, feed)
	if err == nil && b.After != nil {
		taps, err = d.keptTaps.copyOf(d.model.Device, taps)
	}
	if err != nil {
		return nil, err
	}
	r.reset(d, &b, logits, taps)
	if err := r.drawOrPostpone(&b); err != nil {
		return nil, err
	}
	if b.After != nil {
		last.followers = append(last.followers, b.Rows...)
	}
	d.latest = 1 - d.latest
	return r, nil
}

func (d *device) Close() {
	for i := range d.results {
		d.results[i].discard()
	}
	if d.chooser != nil {
		d.chooser.close()
	}
	d.keptLogits.free()
	d.keptTaps.free()
	d.ranks.free()
}

type deviceResult struct {
	executor *device
	draws    draws
	logits   backend.Tensor
	taps     captured.Table
	layers   []int

	choices   choices
	due       bool         // The draws wait for the host to learn the last pass's tokens.
	followers []target.Row // of a later pass, which runs these tokens

	// The row of logits that was read last is often asked for twice.
	row      []float32
	rowIndex int
}

func (r *deviceResult) reset(d *device, b *Batch, logits, taps backend.Tensor) {
	r.executor, r.logits, r.layers, r.row = d, logits, append(r.layers[:0], b.Layers...), nil
	r.followers = r.followers[:0]
	r.taps.Reset(d.model.Device, taps)
	r.draws.keep(b)
}

// drawOrPostpone postpones the draws that depend on tokens which the host has yet to see. The pass runs meanwhile.
func (r *deviceResult) drawOrPostpone(b *Batch) (err error) {
	d := r.executor
	switch {
	case d.chooser == nil:
		return nil
	case b.After == nil || !slices.ContainsFunc(b.Draws, Draw.needsText):
		return d.chooser.start(&r.choices, r.logits, &r.draws, b)
	}
	if r.logits, err = d.keptLogits.copyOf(d.model.Device, r.logits); err == nil {
		err = d.chooser.Flush()
	}
	r.due = err == nil
	return err
}

func (r *deviceResult) drawIfDue() error {
	if !r.due {
		return nil
	}
	err := r.executor.chooser.start(&r.choices, r.logits, &r.draws, nil)
	r.due = err != nil
	return err
}

func (r *deviceResult) unfinished() bool { return r.due || r.choices.arrival != nil }

func (r *deviceResult) Wait() (err error) {
	if !r.unfinished() {
		return r.executor.model.Device.Sync()
	}
	if err := r.drawIfDue(); err != nil {
		return err
	}
	c := &r.choices
	c.words, err = c.arrival(c.words)
	c.arrival = nil
	if err != nil {
		return err
	}
	for i, row := range r.followers {
		nn.SetToken(row.Sequence, c.of(i)[0])
	}
	return nil
}

// discard ends a pass that nobody waited for. Its error is dropped, since a fault on the device fails later passes too.
func (r *deviceResult) discard() {
	if r.due = false; r.unfinished() {
		r.followers = r.followers[:0]
		_ = r.Wait()
	}
}

func (r *deviceResult) onDevice(index int) bool {
	return r.executor.chooser != nil && index < len(r.draws.all) && r.draws.all[index].Pipelinable()
}

func (r *deviceResult) Token(index int) (int32, error) {
	if !r.onDevice(index) {
		logits, err := r.Logits(index)
		if err != nil {
			return 0, err
		}
		return r.draws.choose(index, logits)
	}
	stands, err := r.stands(index)
	if err == nil && !stands {
		err = r.executor.chooser.again(&r.choices, r.logits, &r.draws, index)
	}
	token := r.choices.of(index)[0]
	if err == nil && token < 0 {
		err = r.draws.noToken(index)
	}
	return token, err
}

// stands reports whether the device's first choice is the one that it would make with the draw's mask.
func (r *deviceResult) stands(index int) (bool, error) {
	draw, token := &r.draws.all[index], r.choices.of(index)[0]
	switch {
	case draw.Filter == nil || !r.draws.guessed[index] || token < 0:
		return true, r.choices.errs[index]
	case !draw.keepsRanks():
		return false, nil
	default:
		return draw.allows(token)
	}
}

func (r *deviceResult) Score(index int, token int32, alternatives int) (*Score, error) {
	if r.onDevice(index) && r.draws.all[index].Scored && token == r.choices.of(index)[0] {
		return r.executor.score.fromRecord(r.choices.record, r.choices.of(index), alternatives), nil
	}
	logits, err := r.Logits(index)
	if err != nil {
		return nil, err
	}
	return r.executor.score.fromLogits(logits, token, alternatives), nil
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
	const leastValues = 1 << 12
	if t.buffer == nil || t.buffer.Bytes() < rows*cols*backend.ElementBytes {
		buffer, err := device.Alloc(max(2*rows*cols, leastValues) * backend.ElementBytes)
		if err != nil {
			return backend.Tensor{}, err
		}
		t.free()
		t.buffer = buffer
	}
	return backend.Dense(t.buffer, rows, cols), nil
}

// copyOf takes a tensor out of the model's scratch memory.
func (t *ownTensor) copyOf(device backend.Backend, x backend.Tensor) (backend.Tensor, error) {
	if x.Cols == 0 {
		return x, nil
	}
	kept, err := t.resize(device, x.Rows, x.Cols)
	if err == nil {
		device.Copy(kept, x)
	}
	return kept, err
}

func (t *ownTensor) free() {
	if t.buffer != nil {
		t.buffer.Free()
		t.buffer = nil
	}
}
