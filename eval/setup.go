package eval

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// formatVersion is the version of report.json, of the saved results and of capture folders.
const formatVersion = 1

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
}

type modelInfo struct {
	Name     string `json:"name"`
	Revision string `json:"revision,omitempty"`
	Digest   string `json:"digest"`
	Format   string `json:"format"`
}

// decoding is what decides the text, besides the model and the prompts.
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
	// Hash is of the tokens of a fixed conversation, so it covers the template and the tokenizer.
	Hash string `json:"hash"`
}

type suiteInfo struct {
	Name      string   `json:"name"`
	Kind      string   `json:"recognised_as,omitempty"`
	Hash      string   `json:"hash"`
	Prompts   int      `json:"prompts"`
	Wrapper   string   `json:"wrapper,omitempty"`
	Protocol  Protocol `json:"protocol,omitempty"`
	MaxTokens int      `json:"max_tokens"`
	Notes     []string `json:"notes,omitempty"`
}

// A variant is a drafter at a setting.
type variant struct {
	Draft  string `json:"draft"`
	Digest string `json:"digest,omitempty"`
	// Start is cold or warm for a drafter that remembers earlier requests.
	Start string `json:"start,omitempty"`
	Setting
}

func (v variant) label() string { return v.Draft + ", " + v.Setting.label() }

// changes names what differs between two setups, apart from their shards and devices.
func (s *setup) changes(other *setup) []string {
	var found changes
	found.add("the mode", s.Mode, other.Mode)
	found.model(s.Model, other.Model)
	found.decoding(s.decoding, other.decoding)
	found.suites(s.Suites, other.Suites)
	if !found.add("the number of warm-up suites", len(s.WarmUp), len(other.WarmUp)) {
		found.suites(s.WarmUp, other.WarmUp)
	}
	if !found.add("the drafters or their settings", labels(s.Variants), labels(other.Variants)) {
		for i, v := range s.Variants {
			found.add("the weights or options of "+v.Draft, v.Digest, other.Variants[i].Digest)
			found.add("the start of "+v.Draft, v.Start, other.Variants[i].Start)
		}
	}
	return slices.Compact(found)
}

func labels(variants []variant) string {
	names := make([]string, len(variants))
	for i, v := range variants {
		names[i] = v.label()
	}
	return strings.Join(names, " | ")
}

// changes lists differences for a message.
type changes []string

func (c *changes) add(what string, before, after any) (differs bool) {
	if fmt.Sprintf("%#v", before) == fmt.Sprintf("%#v", after) {
		return false
	}
	show := func(value any) string { return cmp.Or(fmt.Sprint(value), "none") }
	*c = append(*c, fmt.Sprintf("%s (%.100s, then %.100s)", what, show(before), show(after)))
	return true
}

func (c *changes) model(a, b modelInfo) {
	c.add("the model's weights", a.Digest, b.Digest)
	c.add("the model's format", a.Format, b.Format)
}

func (c *changes) decoding(a, b decoding) {
	before := len(*c)
	c.add("the template's mode", a.Template.Mode, b.Template.Mode)
	c.add("thinking", a.Template.Thinking, b.Template.Thinking)
	c.add("the system message", a.Template.System, b.Template.System)
	if len(*c) == before {
		c.add("the chat template or tokenizer", a.Template.Hash, b.Template.Hash)
	}
	c.add("the seed", a.Seed, b.Seed)
	c.add("the samples", a.Samples, b.Samples)
	c.add("the sampling", a.Sampling, b.Sampling)
	c.add("the stop strings", fmt.Sprintf("%q", a.Stop), fmt.Sprintf("%q", b.Stop))
}

func (c *changes) suites(a, b []suiteInfo) {
	if c.add("the number of suites", len(a), len(b)) {
		return
	}
	for i := range a {
		name := a[i].Name
		_ = c.add("the suite", name, b[i].Name) ||
			c.add("the number of prompts in "+name, a[i].Prompts, b[i].Prompts) ||
			c.add("the prompts of "+name, a[i].Hash, b[i].Hash)
		c.add("the protocol of "+name, a[i].Protocol, b[i].Protocol)
		c.add("the most tokens for "+name, a[i].MaxTokens, b[i].MaxTokens)
	}
}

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
