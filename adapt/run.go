package adapt

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/chat"
	"github.com/specdec/specdec/internal/checksum"
	"github.com/specdec/specdec/internal/known"
	"github.com/specdec/specdec/internal/ridge"
	"github.com/specdec/specdec/target"
)

const (
	// maxInputs bounds the channels of all taps together. The sums and their solution take 4 bytes for each pair.
	maxInputs    = 1 << 15
	saveInterval = time.Minute
)

// A run is one call of Run.
type run struct {
	Options
	model *specdec.Model
	info  target.Info
	donor *donor
	out   *folder
	state state
	shown int // as progress

	cpu      *target.Device
	donorMap *ridge.Map
	// The sums' outputs are the drafter's channels and then a constant 1.
	sums     *ridge.Sums
	channels int
}

func newRun(ctx context.Context, model *specdec.Model, d *donor, out *folder, o Options) (_ *run, err error) {
	r := &run{Options: o, model: model, info: model.Target.Info(), donor: d, out: out}
	weightsSum, err := checksum.Of(ctx, model.Files)
	if err != nil {
		return nil, err
	}
	prompts, _ := json.Marshal(o.Prompts) // Messages are only strings.
	// A base model has no template. Digits are left out, as in the hashes that folders have.
	template, _ := model.Tokenizer.Render([]specdec.Message{{Role: "user", Content: "a"}}, chat.Dated(chat.FixedDate()))
	template = strings.Join(strings.FieldsFunc(template, unicode.IsDigit), "")
	weights, _ := d.drafterFiles.Tensor(adapted.MapName)
	r.channels = weights.Rows()
	r.state = state{
		Version: stateVersion, Taps: taps(d.drafter.Layers, d.Target.Info().Layers, r.info), Total: make([]float64, r.channels),
		Setup: map[string]string{
			"model": cmp.Or(model.Digest, model.Name), "weight format": string(model.Quant), "drafter": d.drafter.Digest, "donor": d.Digest,
			"set of prompts": fmt.Sprintf("%x", sha256.Sum256(prompts)), "chat template": fmt.Sprintf("%x", sha256.Sum256([]byte(template))),
			"date": "", weightsKey: weightsSum,
		},
	}
	if !o.Date.IsZero() {
		r.state.Setup["date"] = o.Date.Format(time.DateOnly)
	}
	if r.inputs() > maxInputs {
		return nil, fmt.Errorf("the model's hidden size is %d, and the limit is %d", r.info.Hidden, maxInputs)
	}
	if r.cpu, err = cpu.New(cpu.Options{Threads: o.Threads}); err != nil {
		return nil, err
	}
	if r.donorMap, err = ridge.NewMap(backend.Of(r.cpu), weights); err == nil {
		r.sums, err = ridge.NewSums(backend.Of(r.cpu), r.inputs(), r.channels+1)
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *run) inputs() int { return len(r.state.Taps) * r.info.Hidden }

// close frees the sums and maps with their device.
func (r *run) close() { _ = r.cpu.Close() }

// taps are the target's layers at the depths of the donor's taps. A very wide target loses some from the middle,
// since the first and the last matter most.
func taps(donors []int, donorLayers int, t target.Info) (layers []int) {
	for _, layer := range donors {
		scaled := int(math.Round(float64(layer*(t.Layers-1)) / float64(max(donorLayers-1, 1))))
		if !slices.Contains(layers, scaled) {
			layers = append(layers, scaled)
		}
	}
	for len(layers) > 1 && len(layers)*t.Hidden > maxInputs {
		layers = slices.Delete(layers, len(layers)/2, len(layers)/2+1)
	}
	return layers
}

func (r *run) run(ctx context.Context) (*Report, error) {
	resumed, err := r.out.load(&r.state, r.sums)
	if err != nil {
		return nil, err
	}
	record, finished := r.out.finished()
	if resumed || !finished {
		r.Note(fmt.Sprintf("adapting %s, which was trained for %s, to layers %v of %s", r.donor.drafter.Name, r.donor.Name, r.state.Taps, r.model.Name))
		record, err = r.produce(ctx)
	} else {
		err = r.checkFinished(record)
	}
	if err != nil {
		return nil, err
	}
	if why := r.remember(record); why != nil {
		r.Note(fmt.Sprintf("auto will not take this drafter, because %v; to use it, name %s as the drafter", why, r.Out))
	}
	return &Report{record.Drafter, record.Donor, record.Tokens, record.Acceptance, record.LookupAcceptance}, nil
}

// checkFinished accepts a folder in which this run's work is already done.
func (r *run) checkFinished(record adapted.Record) error {
	if err := r.out.checkSetup(record.Setup, r.state.Setup); err != nil {
		return err
	}
	if record.Tokens < r.Tokens {
		return fmt.Errorf("%s holds a finished drafter of only %d tokens: choose a new folder, or delete this one", r.Out, record.Tokens)
	}
	r.Note(r.Out + " was finished by an earlier run")
	return nil
}

func (r *run) produce(ctx context.Context) (adapted.Record, error) {
	if err := r.collect(ctx); err != nil {
		return adapted.Record{}, err
	}
	if r.state.Skipped > 0 {
		r.Note(fmt.Sprintf("%d prompts were skipped, as too long for a context or over %d tokens", r.state.Skipped, maxPromptTokens))
	}
	r.Note("fitting the map")
	heldOut := slices.Clone(r.state.HeldOut)
	if err := addStates(ctx, r.model, r.state.Taps, heldOut); err != nil {
		return adapted.Record{}, err
	}
	candidates, err := r.fit(ctx, heldOut)
	if err != nil {
		return adapted.Record{}, err
	}
	r.Note(fmt.Sprintf("measuring it on %d texts that were held out", len(heldOut)))
	record, err := r.writeBest(ctx, candidates, heldOut)
	if err != nil {
		return record, err
	}
	return record, os.Remove(r.out.join(stateFile))
}

// collect adds waves of texts to the sums until there are enough, and saves them now and then.
func (r *run) collect(ctx context.Context) error {
	saved, writer := time.Now(), newPromptWriter()
	for r.state.Tokens < r.Tokens {
		r.progress(r.state.Tokens)
		texts, next, err := r.write(ctx, writer)
		if err != nil && r.state.Tokens > 0 {
			// The sums are still those of whole waves.
			err = errors.Join(err, r.out.save(r.state, r.sums))
		}
		if err != nil {
			return err
		}
		r.state.Prompts, r.state.Skipped = next, r.state.Skipped+next-r.state.Prompts-len(texts)
		if err := r.add(texts); err != nil {
			return err
		}
		if time.Since(saved) > saveInterval || r.state.Tokens >= r.Tokens {
			if err := r.out.save(r.state, r.sums); err != nil {
				return err
			}
			saved = time.Now()
		}
	}
	r.Progress(r.Tokens, r.Tokens)
	return nil
}

// progress never goes back, and reaches the total only when the sums are complete.
func (r *run) progress(done int) {
	r.shown = min(max(r.shown, done), r.Tokens-1)
	r.Progress(r.shown, r.Tokens)
}

// remember lets DraftAuto find the drafter, or says why not.
func (r *run) remember(record adapted.Record) error {
	_, published := dflash.Published(r.model.Name)
	switch {
	case published || known.IsBundled(r.model.Name, r.model.Digest):
		return errors.New("the model has a drafter of its own")
	case r.model.Digest == "":
		return errors.New("the model has no digest to know it by")
	case record.Acceptance <= record.LookupAcceptance:
		return errors.New("it is no better than lookup")
	}
	return adapted.Remember(record, r.Out)
}
