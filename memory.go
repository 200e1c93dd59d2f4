package specdec

import (
	"cmp"
	"fmt"
	"time"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/decode"
	"github.com/specdec/specdec/internal/decode/budget"
	"github.com/specdec/specdec/internal/nn/load"
)

// A Status is what an Engine is doing, and with how much memory.
type Status struct {
	// Running requests take part in rounds. Waiting ones have not begun, or were preempted.
	Running, Waiting int
	// Preemptions counts the times that a request has had to give up its state, to run it again later.
	Preemptions int
	// Busy is how long the current round has lasted, and Idle the time since the last one. One of them is 0.
	Busy, Idle time.Duration
	// Closed is whether requests get ErrClosed.
	Closed bool

	// StateBytes is the budget, or 0 if there is none. Running requests hold RunningBytes of it, and the prefix cache
	// CachedBytes more.
	StateBytes, RunningBytes, CachedBytes int
	// Tokens is about how many the budget holds at once, for all requests together, or 0 if that is not known.
	Tokens int
	// Context is the most tokens of one request: the model's context, Options.MaxContext, or what fits the budget alone.
	Context int
}

// stateBytes is the budget that options ask for, or 0 for none.
func (m *Model) stateBytes(options Options) int {
	if options.StateBytes > 0 && len(m.Target.Info().Footprints) == 0 {
		options.Warn("the target's Info has no Footprints, so StateBytes limits only the drafter and the prefix cache")
	}
	available, known := m.available()
	switch {
	case !known:
		return options.StateBytes
	case options.StateBytes > available:
		options.Warn(fmt.Sprintf("the memory for states is %s, but only %s is available", budget.Mebibytes(options.StateBytes), budget.Mebibytes(available)))
	}
	// The rest is for the scratch memory of passes, and for the program itself.
	const mostSpared = 4 << 30
	return cmp.Or(options.StateBytes, max(available-min(available/4, mostSpared), 1))
}

// prefixBytes is the prefix cache's part of the budget. A chat leaves a few checkpoints in each turn, and a large
// model's would push each other out of a cache of the usual size.
func (m *Model) prefixBytes(options Options) int {
	const usual, checkpoints, length = 512 << 20, 8, 2048
	return cmp.Or(options.PrefixBytes, options.StateBytes, max(usual, checkpoints*budget.CheckpointBytes(m.Target.Info().Footprints, length, 1)))
}

func (m *Model) available() (bytes int, known bool) {
	if m.Device == nil {
		return 0, false
	}
	m.lock()
	defer m.unlock()
	return backend.Available(backend.Of(m.Device))
}

// checkWeights refuses a model that cannot fit its device, before any of it loads.
func checkWeights(source load.Source) error {
	available, known := backend.Available(source.Device)
	bytes := source.WeightBytes(source.Format)
	if !known || bytes <= available {
		return nil
	}
	// The advice leaves a tenth for states.
	format, least, fits := source.FormatWithin(available / 10 * 9)
	advice := fmt.Sprintf("in %s they take %s, so try --quant %s", format, budget.Mebibytes(least), format)
	if !fits {
		advice = fmt.Sprintf("even in %s they take %s, so use a smaller model", format, budget.Mebibytes(least))
	}
	return fmt.Errorf("%w: the model's weights take %s, but only %s is available; %s",
		backend.ErrOutOfMemory, budget.Mebibytes(bytes), budget.Mebibytes(available), advice)
}

// checkBudget refuses a budget in which no request could run.
func checkBudget(loop *decode.Loop) error {
	const shortest = 2 // a prompt's token and an answer's
	if loop.Info.Context >= min(shortest, loop.ContextWanted) {
		return nil
	}
	return fmt.Errorf("the memory for states is %s, but the shortest request takes %s: allow more, or use a smaller model or format",
		budget.Mebibytes(loop.StateBytes), budget.Mebibytes(loop.Bytes(shortest)))
}

// checkFit refuses a request that is too long for Options.MaxContext, or for the budget even alone.
func (d *Decoder) checkFit(r *Request, prompt int) error {
	loop, least := d.loop, prompt+1
	if r.PromptOnly {
		least = prompt
	}
	whole := max(least, prompt+min(r.MaxTokens, loop.ContextWanted-prompt))
	tooLarge := func(field, what string, tokens int) error {
		return refuse(field, "%w: %s %s, and the memory for states is %s, which holds %d tokens with the answer",
			ErrTooLong, what, budget.Mebibytes(loop.Bytes(tokens)), budget.Mebibytes(loop.StateBytes), loop.Info.Context)
	}
	switch {
	case least > loop.ContextWanted:
		return refuse("Prompt", "%w: it has %d tokens, and the context is limited to %d with the answer", ErrTooLong, prompt, loop.ContextWanted)
	case least > loop.Info.Context:
		return tooLarge("Prompt", fmt.Sprintf("its %d tokens take", prompt), least)
	// Clients often allow far more than an answer takes, so a budget that nobody chose only shortens the context.
	case whole > loop.Info.Context && !r.PromptOnly && (d.options.StateBytes > 0 || r.IgnoreEnd):
		return tooLarge("MaxTokens", fmt.Sprintf("its %d tokens and an answer of %d take", prompt, whole-prompt), whole)
	}
	return nil
}
