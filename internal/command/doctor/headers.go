package doctor

import (
	"cmp"
	"fmt"
	"io/fs"
	"strings"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/chat"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/hub"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// sampleContext is the length of text for which the report gives the memory of states.
const sampleContext = 8192

// readHeaders makes the checks that need no weights. It reports whether the model would load.
func (e *examination) readHeaders(view hub.View) bool {
	if _, err := fs.Stat(view.Files, "adapter_config.json"); err == nil && view.GGUF == "" {
		if _, err := fs.Stat(view.Files, "config.json"); err != nil {
			e.add("tensors", Skipped, "this is an adapter, which is checked as it is merged")
			return true
		}
	}
	files, err := openView(view)
	if err != nil {
		e.add("files", Failed, "%v", err)
		return false
	}
	defer files.Close()
	e.ModelType, e.Stored = load.ModelType(files.Config), files.Encodings()

	var unread []string
	source := load.Source{Name: files.Name, Config: files.Config, Tensors: files, Device: backend.Of(e.Options.Device), Format: e.format()}
	dry := source
	dry.Tensors, dry.Device, dry.Unread = blank{files}, emptyDevice{}, func(keys []string) { unread = keys }
	model, err := family.Load(opaque.New[models.Source](dry))
	if err != nil {
		e.add("tensors", Failed, "%v", err)
		return false
	}
	defer model.Close()
	e.add("tensors", Passed, "all %d have their place in %d layers, or belong to a part that text does not need", len(files.Names()), model.Info().Layers)
	if len(unread) > 0 {
		e.add("settings", Doubtful, "these keys of the config are not read: %.400s", strings.Join(unread, ", "))
	} else {
		e.add("settings", Passed, "every key of the config is understood")
	}
	readable := e.checkText(files)
	return e.checkMemory(source, model.Info()) && readable
}

func openView(view hub.View) (*checkpoint.Checkpoint, error) {
	switch {
	case view.Remote == 0:
		return checkpoint.Open(view.Path)
	case view.GGUF != "":
		return checkpoint.OpenGGUF(view.Files, view.GGUF, view.Name)
	default:
		return checkpoint.OpenFS(view.Files, view.Name)
	}
}

func (e *examination) format() backend.Format {
	if e.Options.Quant == models.FP8 {
		return backend.FP8
	}
	for _, f := range allFormats() {
		if f.quant == e.Options.Quant {
			return f.Format
		}
	}
	return backend.Stored
}

func (e *examination) checkText(files *checkpoint.Checkpoint) bool {
	tokenizer, config, err := files.Tokenizer()
	if err != nil {
		e.add("text", Failed, "%v", err)
		return false
	}
	if back := tokenizer.Decode(tokenizer.Encode(answer, false), true); strings.TrimSpace(back) != answer {
		e.add("text", Failed, "the tokenizer does not give a text back from its tokens")
		return true
	}
	if config.Template == "" {
		e.add("text", Passed, "the tokenizer loads, and there is no chat template")
		return true
	}
	template, err := chat.New(config)
	if err == nil {
		_, err = template.Render(chat.Conversation{Messages: []chat.Message{{Role: "user", Content: question}}})
	}
	if err != nil {
		e.add("text", Failed, "%v", err)
	} else {
		e.add("text", Passed, "the tokenizer loads, and the chat template renders")
	}
	return true
}

func (e *examination) checkMemory(source load.Source, info target.Info) bool {
	tokens := min(sampleContext, info.Context)
	e.WeightBytes = source.WeightBytes(source.Format)
	for _, f := range info.Footprints {
		e.StateBytes += f.FixedBytes + f.PageBytes*(min(cmp.Or(f.Window, tokens), tokens)/backend.PageSlots+1)
	}
	need := fmt.Sprintf("weights take %s, and a text of %d tokens about %s more", size(e.WeightBytes), tokens, size(e.StateBytes))
	available, known := backend.Available(source.Device)
	if known {
		need += fmt.Sprintf("; %s is available", size(available))
	}
	if !known || e.WeightBytes <= available {
		e.add("memory", Passed, "%s", need)
		return true
	}
	if quant, bytes, fits := source.FormatWithin(available / 10 * 9); fits {
		need += fmt.Sprintf("; with --quant %s they take %s", quant, size(bytes))
	}
	e.add("memory", Unusable, "%s", need)
	return false
}

func size[T int | int64](bytes T) string {
	if bytes < 1<<30 {
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
}

// blank has a checkpoint's names and shapes, with zeros for its numbers.
type blank struct{ load.Tensors }

func (b blank) Tensor(name string) (weight.Tensor, bool) {
	t, ok := b.Tensors.Tensor(name)
	t.Data, t.Sorted = zeros{}, nil
	return t, ok
}

type zeros struct{}

func (zeros) ReadAt(dst []byte, _ int64) (int, error) {
	clear(dst)
	return len(dst), nil
}

// An emptyDevice lets a model load, and keeps none of it. It runs nothing.
type emptyDevice struct{ backend.Backend }

func (emptyDevice) Alloc(int) (backend.Buffer, error) { return nothing{}, nil }
func (emptyDevice) Write(backend.Tensor, []float32)   {}
func (emptyDevice) Sync() error                       { return nil }

func (emptyDevice) Pack(w backend.Weights) (backend.Matrix, error) {
	out, in, err := w.Shape()
	return nothing{out, in}, err
}

type nothing struct{ out, in int }

func (n nothing) Shape() (out, in int) { return n.out, n.in }
func (nothing) Bytes() int             { return 0 }
func (nothing) Free()                  {}
