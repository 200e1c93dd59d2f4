package dflash

import "github.com/specdec/specdec/internal/known"

// Published returns the Hugging Face name of z-lab's drafter for a model, given as a name, a folder or a
// GGUF file. It knows the models that z-lab trained for, in any owner's copy and weight format, but not
// their fine-tunes, on which acceptance is unknown.
func Published(model string) (name string, ok bool) {
	for _, pair := range known.Published() {
		if known.IsCopy(model, pair.Target) {
			return pair.Drafter, true
		}
	}
	return "", false
}
