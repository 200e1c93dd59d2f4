package dflash

import (
	"regexp"
	"strings"
)

// Published returns the Hugging Face name of z-lab's drafter for a model, given as a name, a folder or a
// GGUF file. It knows the models that z-lab trained for, in any owner's copy and weight format, but not
// their fine-tunes, on which acceptance is unknown.
func Published(model string) (name string, ok bool) {
	model = strings.TrimRight(revision.ReplaceAllString(strings.ToLower(model), "$1"), `/\`)
	model = model[strings.LastIndexAny(model, `/\`)+1:]
	model = strings.TrimPrefix(strings.TrimSuffix(model, ".gguf"), "meta-")
	for target, drafter := range map[string]string{
		"llama-3.1-8b-instruct":        "LLaMA3.1-8B-Instruct-DFlash-UltraChat",
		"qwen3-4b":                     "Qwen3-4B-DFlash-b16",
		"qwen3-8b":                     "Qwen3-8B-DFlash-b16",
		"qwen3-coder-30b-a3b-instruct": "Qwen3-Coder-30B-A3B-DFlash",
		"qwen3.5-4b":                   "Qwen3.5-4B-DFlash",
		"qwen3.5-9b":                   "Qwen3.5-9B-DFlash",
		"qwen3.5-27b":                  "Qwen3.5-27B-DFlash",
		"qwen3.5-35b-a3b":              "Qwen3.5-35B-A3B-DFlash",
		"qwen3.5-122b-a10b":            "Qwen3.5-122B-A10B-DFlash",
		"qwen3.6-35b-a3b":              "Qwen3.6-35B-A3B-DFlash",
		"qwen3.8-27b":                  "Qwen3.8-27B-DFlash2",
	} {
		if rest, found := strings.CutPrefix(model, target); found && weightFormat.MatchString(rest) {
			return "z-lab/" + drafter, true
		}
	}
	return "", false
}

var (
	revision     = regexp.MustCompile(`^([\w.-]+/[\w.-]+)@.*`)
	weightFormat = regexp.MustCompile(`^([-_.](gguf|ud|b?fp?(16|32)|q\d\w*|\d{5}-of-\d{5}))*$`)
)
