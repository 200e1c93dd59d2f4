package specdec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// Options configure a model, its drafter and their Engine. Each function reads the members that concern it,
// and the zero value is a good default.
type Options struct {
	// Device is where the model runs, and stays the caller's to close. The default is the CPU.
	Device *target.Device
	// Threads is for the default device. 0 means every core that the process may use.
	Threads int
	// Quant is the format of the weights, the drafter's too unless DraftQuant is set. The default is as stored.
	Quant models.Quant
	// LoRA is the folder or Hugging Face name of a PEFT adapter, which is merged into the model as it loads.
	LoRA string
	// Rollback matters only to models with recurrent state. The default is cache.Replay.
	Rollback cache.Policy
	// Buckets, if any, make shapes static: each pass is padded to the smallest of these row counts that holds it.
	// The cuda device has buckets by default.
	Buckets []int
	// ChatTemplate is Jinja source that replaces the model's own.
	ChatTemplate string

	// Draft is DraftAuto (the default), DraftNone, DraftLookup, DraftRecycle, DraftMTP, or a model's name or path.
	Draft string
	// Catalog, if set, offers DraftAuto a drafter for the model: its name, and its folder or nil for none. It passes
	// Progress on to anything that it downloads. bundled.Find, in cmd/specdec/bundled, has this module's own drafters.
	Catalog func(ctx context.Context, model *Model, progress func(file string, done, total int64)) (name string, files fs.FS, err error)
	// DraftQuant is the format of the drafter's own weights, if not the model's. It never changes the text.
	DraftQuant models.Quant
	// DraftWindow is how many recent positions a block drafter sees; 0 for all.
	DraftWindow int
	// DraftSink is how many of the first positions it sees besides its window.
	DraftSink int
	// DraftBlock is the block_size at which a block drafter runs; 0 for the one that it was trained for.
	// For EAGLE-3 and MTP it is the longest chain, anchor included; 0 for 9.
	DraftBlock int
	// DraftLayers replaces the target's layers that an EAGLE-3 drafter's config names. Each counts from 0 and stands
	// for that layer's output.
	DraftLayers []int
	// Lookup lets a long match in the text so far join the drafter's trees as one more branch, and continue its guesses.
	// With DraftAuto it also searches the answers to earlier requests.
	Lookup bool

	// MaxRunning is how many requests an Engine decodes at once; 32 by default. Others wait.
	MaxRunning int
	// MaxWaiting is how many may wait before the next gets ErrBusy; 0 for any number.
	MaxWaiting int
	// MaxContext, if not 0, is the most tokens of a request, prompt and answer together.
	MaxContext int
	// PrefillRows is the most prompt tokens in one pass; 256 by default and 2,048 with CUDA, or a quarter of it
	// beside requests that are decoding. A pass has fewer if so many would hold up other requests.
	PrefillRows int
	// StateBytes is the memory for the states of running requests, their drafter and the prefix cache. Requests wait
	// or are preempted to stay within it, which never changes an answer. The default is most of what the device has left.
	StateBytes int
	// PrefixBytes is the part of it that states of earlier requests may take, which spare a prompt that starts like one
	// that part of its prefill. The default is StateBytes if that is set, and else 512 MiB or eight of the model's
	// checkpoints, whichever is more. A negative value keeps none.
	PrefixBytes int

	// Progress, if set, is told how many bytes of a download have arrived. total is 0 if unknown.
	Progress func(file string, done, total int64)
	// Warn, if set, gets advice for the user, such as that the drafter is hardly ever right. It may be called
	// within a round, so it must not call any Engine on the same device.
	Warn func(message string)

	// lookupRemembers is set for DraftAuto alone, so that the counts of a named drafter do not depend on earlier requests.
	lookupRemembers bool
}

// The values of Options.Draft that name no model.
const (
	DraftAuto    = "auto"    // the best drafter that can be found; Options.Warn is told which
	DraftNone    = "none"    // plain decoding
	DraftLookup  = "ngram"   // what followed the same tokens earlier in the text
	DraftRecycle = "recycle" // what the target has ranked highest after the same tokens, with lookup
	DraftMTP     = "mtp"     // the multi-token prediction head in the model's own checkpoint
)

func (o Options) withDefaults() (Options, error) {
	for name, value := range map[string]int{
		"Threads": o.Threads, "DraftWindow": o.DraftWindow, "DraftSink": o.DraftSink, "DraftBlock": o.DraftBlock,
		"MaxRunning": o.MaxRunning, "MaxWaiting": o.MaxWaiting, "PrefillRows": o.PrefillRows,
		"MaxContext": o.MaxContext, "StateBytes": o.StateBytes,
	} {
		if value < 0 {
			return o, fmt.Errorf("option %s is %d, but cannot be negative", name, value)
		}
	}
	if o.MaxContext == 1 {
		return o, errors.New("option MaxContext is 1, which leaves no room for an answer")
	}
	o.Draft = cmp.Or(o.Draft, DraftAuto)
	o.MaxRunning = cmp.Or(o.MaxRunning, 32)
	if o.Warn == nil {
		o.Warn = func(string) {}
	}
	return o, nil
}
