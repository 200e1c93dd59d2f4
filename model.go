package specdec

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// A Model is a target with its tokenizer. OpenModel loads one; for a runtime of your own, fill in Target and,
// if you want text as well as tokens, Tokenizer.
type Model struct {
	Target    target.Target
	Tokenizer *Tokenizer
	// Name is the Hugging Face name or the path, and Revision the commit, which a path does not have.
	Name, Revision string
	// LoRA names the adapter that was merged, and Base the model that it was merged into. Without one, both are empty.
	LoRA, Base string
	// Digest identifies the config, the weights and the adapter wherever they lie. It samples each tensor, so it tells
	// revisions apart but does not notice a flipped bit.
	Digest string
	// Files lists those on disk that hold the weights, and Stored names their matrices' encodings, commonest first.
	Files  []string
	Stored string
	// Device and Quant are where and how the model was loaded. Its drafters follow them.
	Device *target.Device
	Quant  models.Quant

	path   string // of the checkpoint, which may have an MTP head
	hasMTP bool

	flags       string // They name this model to the command. Name alone lacks the file, the revision and the adapter.
	sampling    checkpoint.Sampling
	samplingErr error // It matters only to those who ask for the model's sampling.
	banned      bans

	owned  []io.Closer
	closed bool

	turn       sync.Mutex
	deviceTurn *sync.Mutex // while it is held
}

// lock takes a turn among the users of the model, and of other models on its device.
func (m *Model) lock() {
	m.turn.Lock()
	if m.Device != nil {
		m.deviceTurn = opaque.Open(m.Device).Turn
		m.deviceTurn.Lock()
	}
}

func (m *Model) unlock() {
	if m.deviceTurn != nil {
		m.deviceTurn.Unlock()
		m.deviceTurn = nil
	}
	m.turn.Unlock()
}

// OpenModel loads a Hugging Face name (org/name[@revision]), a folder or a GGUF file, by its architecture.
// org/name:Q4_K_M picks a repository's GGUF file. A LoRA adapter is merged into the base that it names.
// It downloads what Hugging Face's cache folder lacks.
func OpenModel(ctx context.Context, name string, options Options) (*Model, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	found, err := locate(ctx, name, options, family.Check)
	if err != nil {
		return nil, err
	}
	defer found.close()
	m := &Model{Device: options.Device, Quant: options.Quant, flags: fmt.Sprintf("--model %q", name)}
	if options.LoRA != "" {
		m.flags += fmt.Sprintf(" --lora %q", options.LoRA)
	}
	if err := m.load(ctx, found, options); err != nil {
		_ = m.Close() // the first error says more
		return nil, err
	}
	return m, nil
}

func (m *Model) load(ctx context.Context, found *location, options Options) error {
	m.Name, m.Revision = found.named.Name, found.named.Revision
	if found.adapter != nil {
		m.LoRA, m.Base = found.adapterName, found.base.Name
	}
	if err := m.ensureDevice(options); err != nil {
		return err
	}
	m.lock()
	defer m.unlock()
	source, err := openInterruptibly(ctx, found.base.Path, m.loadOptions(options))
	if err != nil {
		return err
	}
	defer source.Close()
	files := checkpointOf(source)
	m.Files, m.Stored = files.Paths(), files.Encodings()
	m.path, m.hasMTP = found.base.Path, family.HasMTP(files)
	if m.Digest, err = found.digest(files); err != nil {
		return err
	}
	if err := found.merge(files, m.Quant != models.Stored); err != nil {
		return err
	}
	// An adapter may have changed the vocabulary's size and the end tokens.
	opaque.Open(source).Config, opaque.Open(source).EndTokens = files.Config, files.EndTokens
	m.sampling, m.samplingErr = files.Sampling()
	if err := checkWeights(load.SourceOf(source)); err != nil {
		return err
	}

	var reading sync.WaitGroup
	var tokenizerErr error
	reading.Go(func() { m.Tokenizer, tokenizerErr = readTokenizer(files, options.ChatTemplate) })
	loaded, err := family.Load(source)
	reading.Wait()
	if err != nil {
		return err
	}
	m.Target, m.owned = loaded, append(m.owned, loaded)
	if tokenizerErr != nil && !errors.Is(tokenizerErr, checkpoint.ErrNoTokenizer) {
		return tokenizerErr
	}
	m.endAtEndToken()
	suppressed, err := files.Suppressed()
	if err != nil {
		options.Warn(fmt.Sprintf("%s: no tokens are suppressed: %v", m.Name, err))
		return nil
	}
	m.banned = newBans(suppressed, loaded.Info().Vocabulary)
	return nil
}

// endAtEndToken adds the tokenizer's end token to the config's. A chat model without a generation_config.json
// may name the end of a turn nowhere else.
func (m *Model) endAtEndToken() {
	if m.Tokenizer == nil || m.Tokenizer.endToken == "" {
		return
	}
	if token, known := m.Tokenizer.vocabulary.ID(m.Tokenizer.endToken); known && int(token) < m.Target.Info().Vocabulary {
		nn.AddEndToken(m.Target, token)
	}
}

// openInterruptibly returns a source whose loading ends with ctx.
func openInterruptibly(ctx context.Context, path string, options models.Options) (*models.Source, error) {
	opened, err := models.Open(path, options)
	if err != nil {
		return nil, err
	}
	opaque.Open(opened).Interrupted = ctx.Err
	return opened, nil
}

func (m *Model) ensureDevice(options Options) error {
	if m.Device != nil {
		return nil
	}
	device, err := cpu.New(cpu.Options{Threads: options.Threads})
	if err == nil {
		m.Device, m.owned = device, append(m.owned, device)
	}
	return err
}

func (m *Model) loadOptions(options Options) models.Options {
	return models.Options{Device: m.Device, Quant: m.Quant, Rollback: options.Rollback, Buckets: options.Buckets}
}

func checkpointOf(source *models.Source) *checkpoint.Checkpoint {
	return load.SourceOf(source).Tensors.(*checkpoint.Checkpoint)
}

// PromptTokens returns the tokens that a request's prompt would run as. A fault in it is a RequestError.
func (m *Model) PromptTokens(request Request) ([]int32, error) {
	return request.encode(m.Tokenizer, m.Target.Info())
}

// NewCache returns an empty history for CallCapturing, or nil if the Target is no target.Capturer.
// Close it after use, while no Engine on the model's device has a request running.
func (m *Model) NewCache() *cache.Cache {
	if capturer, ok := m.Target.(target.Capturer); ok {
		return capturer.NewCache()
	}
	return nil
}

// CallCapturing runs tokens after the history in c and adds them to it. A nil cache means no history.
//
// It returns the final normed hidden states, laid out as [token, hidden], and for each id in layerIDs the
// residual stream after that 0-based layer, before the final norm. It computes no logits, and takes its turn
// with the model's Engines. The results belong to the caller.
func (m *Model) CallCapturing(inputs []int32, c *cache.Cache, layerIDs []int) ([]float32, capture.States, error) {
	capturer, ok := m.Target.(target.Capturer)
	if !ok {
		return nil, capture.States{}, errors.New("the model's target is no target.Capturer: use Request.Layers with PromptOnly")
	}
	m.lock()
	defer m.unlock()
	return capturer.CallCapturing(inputs, c, layerIDs)
}

// Close frees what OpenModel and the Model's methods loaded, drafters included. Close its Engines first.
func (m *Model) Close() error {
	m.lock()
	defer m.unlock()
	var errs []error
	for _, part := range slices.Backward(m.owned) {
		errs = append(errs, part.Close())
	}
	m.owned, m.closed = nil, true
	return errors.Join(errs...)
}
