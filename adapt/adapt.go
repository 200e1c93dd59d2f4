// Package adapt makes a block drafter for a model that has none, from the drafter of another model with the same
// vocabulary. It needs no gradient and no Python.
//
// A block drafter sees its target only through one linear map of the captures. Run lets the new target and the old
// one, which is called the donor, read the same text, and fits a map from the target's captures to what the
// drafter would have got from the donor's.
package adapt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/specdec/specdec"
)

// The default and the limits of Options.Tokens.
const (
	DefaultTokens = 30_000
	MinTokens     = 100
	MaxTokens     = 100_000_000
)

// ErrNoDonor means that Options.Donor is needed.
var ErrNoDonor = errors.New("name the model that it was trained for")

// Options say what to adapt, and on what text.
type Options struct {
	// Out is the folder to write. It must be new, empty, or that of an earlier Run with the same options,
	// which then goes on where it stopped.
	Out string
	// From is the name or path of a block drafter. The default is the best known one with the model's vocabulary.
	From string
	// Donor is the model that From was trained for. By default it is read from From's name, config or model card.
	Donor string
	// Tokens is how many positions the map is fitted on, at least. More give a better drafter.
	Tokens int
	// Prompts are conversations for the model to answer. Built-in ones follow if these are too few.
	Prompts [][]specdec.Message
	// Date is the day that the chat template sees, so that a run can go on tomorrow. The default is 26 July 2024.
	Date time.Time
	// Threads is for the least squares, which run on the CPU. 0 means every core that the process may use.
	Threads int

	// Progress, if set, is told how many of the tokens are done.
	Progress func(done, total int)
	// Note, if set, gets a line for the user at each stage.
	Note func(message string)
	// Download is specdec.Options.Progress for the drafter and the donor.
	Download func(file string, done, total int64)
}

// A Report describes an adapted drafter.
type Report struct {
	Drafter string `json:"drafter"`
	Donor   string `json:"donor"`
	Tokens  int    `json:"tokens"`
	// Acceptance is the tokens a round on texts that were held out of the fit, greedily and with chains of the
	// drafter's whole block. LookupAcceptance is the same for n-gram lookup.
	Acceptance       float64 `json:"acceptance_length"`
	LookupAcceptance float64 `json:"lookup_acceptance_length"`
}

func (o Options) withDefaults() (Options, error) {
	o.Tokens = cmp.Or(o.Tokens, DefaultTokens)
	if o.Progress == nil {
		o.Progress = func(int, int) {}
	}
	if o.Note == nil {
		o.Note = func(string) {}
	}
	switch {
	case o.Out == "":
		return o, errors.New("no folder is given for the drafter")
	case o.Tokens < MinTokens || o.Tokens > MaxTokens:
		return o, fmt.Errorf("tokens is %d, but must be from %d to %d", o.Tokens, MinTokens, MaxTokens)
	case o.Donor != "" && o.From == "":
		return o, errors.New("a donor is given without the drafter that was trained for it")
	}
	return o, nil
}

// Run writes a drafter for the model to Options.Out, which Options.Draft of package specdec then loads.
// specdec.DraftAuto finds it too, if it beats lookup and the model has no published or bundled drafter.
//
// The donor runs on the model's device, which nothing else may use meanwhile.
// Memory does not depend on the number of tokens. If ctx ends, the work so far is saved.
func Run(ctx context.Context, model *specdec.Model, options Options) (*Report, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	if model == nil || model.Target == nil || model.Tokenizer == nil || model.Target.Info().Layers < 1 {
		return nil, errors.New("adapting needs a model with a tokenizer and captures")
	}
	out, err := claim(options.Out)
	if err != nil {
		return nil, err
	}
	defer out.release()
	donor, err := openDonor(ctx, model, options)
	if err != nil {
		return nil, err
	}
	defer donor.close()
	r, err := newRun(ctx, model, donor, out, options)
	if err != nil {
		return nil, err
	}
	defer r.close()
	return r.run(ctx)
}
