package eval

import (
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"

	"github.com/specdec/specdec"
)

const (
	// formatVersion is the version of report.json, trace.jsonl, job.json and plain capture folders.
	formatVersion = 1
	// storeVersion is that of the saved results. Version 2 has rules, temperatures by suite, and gaps while it grows.
	storeVersion = 2
	// captureVersion is that of a capture folder with anything but plain F32 states.
	captureVersion = 2
)

const (
	modeLive   = "live"
	modeReplay = "replay"
)

// A setup is everything that decides an evaluation's counts. It heads report.json and the saved results.
type setup struct {
	Version int       `json:"version"`
	Mode    string    `json:"mode"`
	Model   modelInfo `json:"model"`
	Device  string    `json:"device"`
	decoding
	Suites   []suiteInfo `json:"suites"`
	Variants []variant   `json:"settings"`
	WarmUp   []suiteInfo `json:"warm_up,omitempty"`
	// Rehearsed is how many prompts of the suites are in the warm-up too.
	Rehearsed int   `json:"prompts_in_warm_up,omitempty"`
	Shard     Shard `json:"shard,omitzero"`
	Trace     bool  `json:"trace,omitempty"`
	provenance
}

// provenance says what made the results. It decides none of them.
type provenance struct {
	Software string `json:"specdec_version,omitempty"`
	Command  string `json:"command_line,omitempty"`
	// Earlier has the other commands that added to them.
	Earlier []string `json:"other_commands,omitempty"`
}

// softwareVersion is the tag or commit that go build stamps on this module.
func softwareVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(build.Deps, &build.Main) {
			if module.Path == reflect.TypeFor[specdec.Model]().PkgPath() && module.Version != "" {
				return module.Version
			}
		}
	}
	return "(unknown)"
}

type modelInfo struct {
	Name     string `json:"name"`
	Revision string `json:"revision,omitempty"`
	Digest   string `json:"digest"`
	// Checksum covers every byte of the weights' files, which Digest only samples.
	Checksum string `json:"checksum,omitempty"`
	// Format is what was asked for, and Weights what that gave.
	Format  string `json:"format"`
	Weights string `json:"weight_format,omitempty"`
}

// decoding is what decides the text, besides the model and the prompts. Its sampling is the first suite's.
type decoding struct {
	Template    templateInfo `json:"template"`
	Seed        uint64       `json:"seed"`
	Samples     int          `json:"samples"`
	Temperature float64      `json:"temperature"`
	TopK        int          `json:"top_k"`
	TopP        float64      `json:"top_p"`
	MinP        float64      `json:"min_p"`
	Stop        []string     `json:"stop,omitempty"`
	// Sampling spells out every sampling option, those above included.
	Sampling string `json:"sampling"`
}

type templateInfo struct {
	Mode     string `json:"mode"` // chat or raw
	Thinking bool   `json:"thinking"`
	System   string `json:"system,omitempty"`
	// Date is set if the template prints one.
	Date string `json:"date,omitempty"`
	// Hash is of the tokens of a fixed conversation, so it covers the template and the tokenizer.
	Hash string `json:"hash"`
}

// A suiteInfo is a suite at one temperature. A sweep has each suite once for each.
type suiteInfo struct {
	Name      string   `json:"name"`
	Kind      string   `json:"recognised_as,omitempty"`
	Hash      string   `json:"hash"`
	Prompts   int      `json:"prompts"`
	Wrapper   string   `json:"wrapper,omitempty"`
	Protocol  Protocol `json:"protocol,omitempty"`
	MaxTokens int      `json:"max_tokens"`
	Notes     []string `json:"notes,omitempty"`
	// These are empty for a warm-up, which follows the suite in hand.
	Temperature float64 `json:"temperature,omitempty"`
	Sampling    string  `json:"sampling,omitempty"`

	// prompts is nil in reports, and in what the first release saved.
	prompts []promptRef
}

// A promptRef identifies a prompt, so that an evaluation can grow around it.
type promptRef struct {
	ID   string `json:"id"`
	Hash string `json:"hash"`
}

// upgrade gives the suites the sampling that the first release kept beside them.
func (d *decoding) upgrade(suites []suiteInfo) {
	for i := range suites {
		if suites[i].Sampling == "" {
			suites[i].Temperature, suites[i].Sampling = d.Temperature, d.Sampling
		}
	}
}

func isSwept(suites []suiteInfo) bool {
	return slices.ContainsFunc(suites, func(s suiteInfo) bool { return s.Temperature != suites[0].Temperature })
}

func (s suiteInfo) title(swept bool) string {
	if swept {
		return fmt.Sprintf("%s at temperature %g", s.Name, s.Temperature)
	}
	return s.Name
}

func (s *setup) title(suite int) string { return s.Suites[suite].title(isSwept(s.Suites)) }

func (s *setup) indexOfSuite(info suiteInfo) int {
	return slices.IndexFunc(s.Suites, func(other suiteInfo) bool { return other.Name == info.Name && other.Temperature == info.Temperature })
}

// A variant is a drafter at a setting.
type variant struct {
	Draft    string `json:"draft"`
	Digest   string `json:"digest,omitempty"`
	Checksum string `json:"checksum,omitempty"`
	// Start is cold or warm for a drafter that remembers earlier requests.
	Start string `json:"start,omitempty"`
	Setting
	Drafting
	// Certain is whether the rejection rule took its guesses as certain, for want of a distribution.
	Certain bool `json:"guesses_certain,omitempty"`
	// Branches is whether it is a file of trees.
	Branches bool `json:"file_of_trees,omitempty"`
}

// label tells a variant from every other, in every release.
func (v variant) label() string { return v.drafter() + ", " + v.Setting.label("") }

// title is the label as readers see it.
func (v variant) title() string { return v.drafter() + ", " + v.setting() }

func (v variant) drafter() string {
	if v.DraftBlock != v.TrainedBlock {
		return fmt.Sprintf("%s at draft block %d", v.Draft, v.DraftBlock)
	}
	return v.Draft
}

func (v variant) setting() string {
	if v.capped() {
		return v.Setting.label(fmt.Sprintf(" (capped at %d)", v.LongestChain))
	}
	return v.Setting.label("")
}

func (v variant) capped() bool { return v.LongestChain > 0 && v.Block > v.LongestChain }

func (s *setup) indexOf(v variant) int {
	label := v.label()
	return slices.IndexFunc(s.Variants, func(other variant) bool { return other.Setting == v.Setting && other.label() == label })
}

// traces reports whether a variant's rounds are traced. A controller's cannot be replayed.
func (s *setup) traces(v variant) bool { return s.Trace && !v.Controller }

// A unit is one sample of one prompt, with all its turns: what is run and saved at once.
type unit struct {
	index                 int // among all units of all shards, in suite order
	suite, prompt, sample int
}

// units lists a shard's share. Prompts are dealt out in turn, so that shards take about as long.
func units(suites []suiteInfo, samples int, shard Shard) []unit {
	var all []unit
	dealt := 0
	for s, suite := range suites {
		for p := range suite.Prompts {
			if shard.Count == 0 || dealt%shard.Count == shard.Index-1 {
				for sample := range samples {
					all = append(all, unit{dealt*samples + sample, s, p, sample})
				}
			}
			dealt++
		}
	}
	return all
}

func (s *setup) units() []unit { return units(s.Suites, s.Samples, s.Shard) }
