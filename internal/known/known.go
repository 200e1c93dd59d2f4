// Package known lists public models that can draft for others, and recognises copies of a model by their names.
package known

import (
	"regexp"
	"slices"
	"strings"

	"github.com/specdec/specdec/target"
)

// The sizes of some families' vocabularies, by which their fine-tunes are known too.
const (
	SmolLM2Tokens = 49152
	llama3Tokens  = 128256
	qwen3Tokens   = 151936
	qwen35Tokens  = 248320
	gptOSSTokens  = 201088
	gemma4Tokens  = 262144
)

// SameVocabularySize reports whether two sizes differ by no more than padding. Those of two tokenizers differ by more.
func SameVocabularySize(a, b int) bool {
	padding := 64 + max(a, b)/256 // Qwen 2.5 pads 151,665 tokens to 152,064.
	return max(a-b, b-a) <= padding
}

// The bundled drafter, and the model that it was trained for.
const (
	BundledDrafter = "SmolLM2-135M-Instruct-DSpark"
	BundledTarget  = "HuggingFaceTB/SmolLM2-135M-Instruct"
	// FirstBundledDrafter is the one that the first release's results name.
	FirstBundledDrafter = "SmolLM2-135M-Instruct-DFlash"
)

// A Target is a model with the digest of its released weights.
type Target struct {
	Name, Digest   string
	Hidden, Layers int
}

// BundledTargets lists the models that package bundled has a drafter for.
func BundledTargets() []Target {
	return []Target{
		{BundledTarget, "12c2d64ab24d2c1917bf7a707f7e138a2683c50de807554219b6999179725226", 576, 30},
		{"HuggingFaceTB/SmolLM2-360M-Instruct", "cf4782727e46f2170f87f2189c42a80c761bc6796978636d7a5482739b017e1e", 960, 32},
		{"HuggingFaceTB/SmolLM2-1.7B-Instruct", "d7c88558703b31773d355cb9a3828d7c2adb52414dd18ee43fac52590eb424c3", 2048, 24},
	}
}

// IsBundled reports whether a model is one of the BundledTargets, by its weights or as a copy.
func IsBundled(name, digest string) bool {
	return slices.ContainsFunc(BundledTargets(), func(t Target) bool { return t.Digest == digest || IsCopy(name, t.Name) })
}

// A Pair is a block drafter and the model that it was trained for.
type Pair struct {
	Target, Drafter string
	// These describe the target if it is small enough to serve as a donor, and are 0 otherwise.
	Vocabulary, Hidden, Layers int
}

// Published lists z-lab's drafters, with the smallest donor of each vocabulary first.
func Published() []Pair {
	return []Pair{
		{"meta-llama/Llama-3.1-8B-Instruct", "z-lab/LLaMA3.1-8B-Instruct-DFlash-UltraChat", llama3Tokens, 4096, 32},
		{"Qwen/Qwen3-4B", "z-lab/Qwen3-4B-DFlash-b16", qwen3Tokens, 2560, 36},
		{"Qwen/Qwen3-8B", "z-lab/Qwen3-8B-DFlash-b16", qwen3Tokens, 4096, 36},
		{"Qwen/Qwen3.5-4B", "z-lab/Qwen3.5-4B-DFlash", qwen35Tokens, 2560, 32},
		{Target: "Qwen/Qwen3-Coder-30B-A3B-Instruct", Drafter: "z-lab/Qwen3-Coder-30B-A3B-DFlash"},
		{Target: "Qwen/Qwen3.5-9B", Drafter: "z-lab/Qwen3.5-9B-DFlash"},
		{Target: "Qwen/Qwen3.5-27B", Drafter: "z-lab/Qwen3.5-27B-DFlash"},
		{Target: "Qwen/Qwen3.5-35B-A3B", Drafter: "z-lab/Qwen3.5-35B-A3B-DFlash"},
		{Target: "Qwen/Qwen3.5-122B-A10B", Drafter: "z-lab/Qwen3.5-122B-A10B-DFlash"},
		{Target: "Qwen/Qwen3.6-27B", Drafter: "z-lab/Qwen3.6-27B-DFlash"},
		{Target: "Qwen/Qwen3.6-35B-A3B", Drafter: "z-lab/Qwen3.6-35B-A3B-DFlash"},
		{Target: "Qwen/Qwen3.8-27B", Drafter: "z-lab/Qwen3.8-27B-DFlash2"},
		{"openai/gpt-oss-20b", "z-lab/gpt-oss-20b-DFlash", gptOSSTokens, 2880, 24},
		{Target: "openai/gpt-oss-120b", Drafter: "z-lab/gpt-oss-120b-DFlash"},
		{"google/gemma-4-12B-it", "z-lab/gemma4-12B-it-DFlash", gemma4Tokens, 3840, 48},
		{Target: "google/gemma-4-26B-A4B-it", Drafter: "z-lab/gemma-4-26B-A4B-it-DFlash"},
		{Target: "google/gemma-4-31B-it", Drafter: "z-lab/gemma-4-31B-it-DFlash"},
	}
}

// Eagle3 names a published EAGLE-3 drafter for a copy of a model, from the lists of speculators, DeepSpec and SafeAILab.
func Eagle3(model string) (drafter string, found bool) {
	for _, pair := range []Pair{
		{Target: "meta-llama/Llama-3.1-8B-Instruct", Drafter: "RedHatAI/Llama-3.1-8B-Instruct-speculator.eagle3"},
		{Target: "meta-llama/Llama-3.3-70B-Instruct", Drafter: "RedHatAI/Llama-3.3-70B-Instruct-speculator.eagle3"},
		{Target: "deepseek-ai/DeepSeek-R1-Distill-Llama-8B", Drafter: "yuhuili/EAGLE3-DeepSeek-R1-Distill-LLaMA-8B"},
		{Target: "Qwen/Qwen3-1.7B", Drafter: "AngelSlim/Qwen3-1.7B_eagle3"},
		{Target: "Qwen/Qwen3-4B", Drafter: "deepseek-ai/eagle3_qwen3_4b_ttt7"},
		{Target: "Qwen/Qwen3-8B", Drafter: "RedHatAI/Qwen3-8B-speculator.eagle3"},
		{Target: "Qwen/Qwen3-14B", Drafter: "RedHatAI/Qwen3-14B-speculator.eagle3"},
		{Target: "Qwen/Qwen3-32B", Drafter: "RedHatAI/Qwen3-32B-speculator.eagle3"},
		{Target: "Qwen/Qwen3-30B-A3B", Drafter: "AngelSlim/Qwen3-a3B_eagle3"},
		{Target: "Qwen/Qwen3-30B-A3B-Instruct-2507", Drafter: "RedHatAI/Qwen3-30B-A3B-Instruct-2507-speculator.eagle3"},
		{Target: "Qwen/Qwen3-235B-A22B", Drafter: "RedHatAI/Qwen3-235B-A22B-speculator.eagle3"},
		{Target: "Qwen/Qwen3-235B-A22B-Instruct-2507", Drafter: "RedHatAI/Qwen3-235B-A22B-Instruct-2507-speculator.eagle3"},
		{Target: "openai/gpt-oss-20b", Drafter: "RedHatAI/gpt-oss-20b-speculator.eagle3"},
		{Target: "openai/gpt-oss-120b", Drafter: "RedHatAI/gpt-oss-120b-speculator.eagle3"},
		{Target: "google/gemma-4-12B-it", Drafter: "deepseek-ai/eagle3_gemma4_12b_ttt7"},
		{Target: "google/gemma-4-26B-A4B-it", Drafter: "RedHatAI/gemma-4-26B-A4B-it-speculator.eagle3"},
		{Target: "google/gemma-4-31B-it", Drafter: "RedHatAI/gemma-4-31B-it-speculator.eagle3"},
	} {
		if IsCopy(model, pair.Target) {
			return pair.Drafter, true
		}
	}
	return "", false
}

// Assistant names the drafter that Google publishes beside a Gemma 4 model.
func Assistant(model string) (drafter string, found bool) {
	for _, size := range []string{"E2B", "E4B", "12B", "26B-A4B", "31B"} {
		if original := "google/gemma-4-" + size + "-it"; IsCopy(model, original) {
			return original + "-assistant", true
		}
	}
	return "", false
}

// Donor picks the published pair to adapt for a target: one of its own shape, as a fine-tune has, or else the
// smallest with its vocabulary.
func Donor(t target.Info) (donor Pair, found bool) {
	for _, pair := range Published() {
		if pair.Vocabulary > 0 && SameVocabularySize(pair.Vocabulary, t.Vocabulary) && (!found || pair.Hidden == t.Hidden && pair.Layers == t.Layers) {
			donor, found = pair, true
		}
	}
	return donor, found
}

// Sibling names a small model with a target's vocabulary, if a token of it costs at most an eighth of the target's.
func Sibling(t target.Info) (name string, found bool) {
	const cheaper = 8
	size := (12*t.Layers*t.Hidden + t.Vocabulary) * t.Hidden // This is about the weights that one row reads.
	sibling, found := map[int]struct {
		name string
		size int
	}{
		SmolLM2Tokens: {BundledTarget, 135e6},
		llama3Tokens:  {"meta-llama/Llama-3.2-1B-Instruct", 1236e6},
		qwen3Tokens:   {"Qwen/Qwen3-0.6B", 596e6},
		qwen35Tokens:  {"Qwen/Qwen3.5-0.8B", 800e6},
	}[t.Vocabulary]
	return sibling.name, found && size/cheaper >= sibling.size
}

var (
	revision     = regexp.MustCompile(`^([\w.-]+/[\w.-]+)@.*`)
	weightFormat = regexp.MustCompile(`^([-_.](gguf|ud|mxfp4|b?fp?(16|32)|i?q\d\w*|\d{5}-of-\d{5}))*$`)
)

// IsCopy reports whether a name, a folder or a GGUF file is called after a Hugging Face model, in any owner's
// copy and weight format. A fine-tune is no copy.
func IsCopy(name, original string) bool {
	name = strings.TrimRight(revision.ReplaceAllString(strings.ToLower(name), "$1"), `/\`)
	owner, model, _ := strings.Cut(strings.ToLower(original), "/")
	name = strings.TrimPrefix(name[strings.LastIndexAny(name, `/\`)+1:], owner+"_") // Some converters keep the owner so.
	rest, found := strings.CutPrefix(strings.TrimPrefix(name, "meta-"), model)
	return found && weightFormat.MatchString(rest)
}
