package eval

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// changes lists differences for a message.
type changes []string

// changes names what differs between two setups, apart from their shards and devices.
func (s *setup) changes(other *setup) changes {
	var found changes
	found.add("the mode", s.Mode, other.Mode)
	found.model(s.Model, other.Model)
	found.decoding(s.decoding, other.decoding)
	found.add("the samples", s.Samples, other.Samples)
	found.suites(s.Suites, other.Suites)
	found.warmUp(s.WarmUp, other.WarmUp)
	if !found.list("the drafters or their settings", labels(s.Variants), labels(other.Variants)) {
		for i, v := range s.Variants {
			found.variant(v, other.Variants[i])
		}
	}
	return found
}

func labels(variants []variant) []string {
	names := make([]string, len(variants))
	for i, v := range variants {
		names[i] = v.label()
	}
	return names
}

func (c *changes) note(change string) {
	if !slices.Contains(*c, change) {
		*c = append(*c, change)
	}
}

func (c *changes) add(what string, before, after any) (differs bool) {
	if fmt.Sprintf("%#v", before) == fmt.Sprintf("%#v", after) {
		return false
	}
	was, is := excerpts(fmt.Sprint(before), fmt.Sprint(after))
	c.note(fmt.Sprintf("%s (%s, then %s)", what, was, is))
	return true
}

// excerpts cuts two long texts to the place where they part.
func excerpts(a, b string) (string, string) {
	const context, most = 20, 60
	x, y, start := []rune(a), []rune(b), 0
	for max(len(x), len(y)) > most && start+context < min(len(x), len(y)) && slices.Equal(x[start:][:context+1], y[start:][:context+1]) {
		start++
	}
	cut := func(text []rune) string {
		shown := string(text[start:min(len(text), start+most)])
		if start > 0 {
			shown = "…" + shown
		}
		if start+most < len(text) {
			shown += "…"
		}
		if shown != strings.TrimSpace(shown) {
			return fmt.Sprintf("%q", shown)
		}
		return printable(cmp.Or(shown, "none"))
	}
	return cut(x), cut(y)
}

// list names the items that only one of two lists has.
func (c *changes) list(what string, before, after []string) (differs bool) {
	var parts []string
	only := func(where string, these, others []string) {
		if own := slices.DeleteFunc(slices.Clone(these), func(item string) bool { return slices.Contains(others, item) }); len(own) > 0 {
			parts = append(parts, fmt.Sprintf("only the %s has %s", where, printable(strings.Join(own, " | "))))
		}
	}
	only("first", before, after)
	only("second", after, before)
	if differs = !slices.Equal(before, after); differs {
		c.note(fmt.Sprintf("%s (%s)", what, cmp.Or(strings.Join(parts, ", and "), "their order")))
	}
	return differs
}

// weights goes by the checksums too where both are known. The first release stored none.
func (c *changes) weights(what string, digests, checksums [2]string) {
	if !c.add(what, digests[0], digests[1]) && checksums[0] != "" && checksums[1] != "" {
		c.add(what, fmt.Sprintf("%.12s", checksums[0]), fmt.Sprintf("%.12s", checksums[1]))
	}
}

func (c *changes) model(a, b modelInfo) {
	c.weights("the model's weights", [2]string{a.Digest, b.Digest}, [2]string{a.Checksum, b.Checksum})
	c.add("the model's format", a.Format, b.Format)
}

func (c *changes) variant(a, b variant) {
	c.weights("the weights or options of "+a.Draft, [2]string{a.Digest, b.Digest}, [2]string{a.Checksum, b.Checksum})
	c.add("the start of "+a.Draft, a.Start, b.Start)
}

// decoding leaves out the sampling, which each suite has, and the samples.
func (c *changes) decoding(a, b decoding) {
	before := len(*c)
	c.add("the template's mode", a.Template.Mode, b.Template.Mode)
	c.add("thinking", a.Template.Thinking, b.Template.Thinking)
	c.add("the system message", a.Template.System, b.Template.System)
	switch {
	case len(*c) > before || a.Template.Hash == b.Template.Hash:
	case a.Template.Date != "" && b.Template.Date != "" && c.add("the date that the template prints", a.Template.Date, b.Template.Date):
	case (a.Template.Date == "") != (b.Template.Date == ""):
		c.note("the chat template, the tokenizer or the date that the template prints, which --date sets")
	default:
		c.add("the chat template or tokenizer", a.Template.Hash, b.Template.Hash)
	}
	c.add("the seed", a.Seed, b.Seed)
	c.add("the stop strings", fmt.Sprintf("%q", a.Stop), fmt.Sprintf("%q", b.Stop))
}

func (c *changes) warmUp(a, b []suiteInfo) {
	if !c.add("the number of warm-up suites", len(a), len(b)) {
		c.suites(a, b)
	}
}

func (c *changes) suites(a, b []suiteInfo) {
	if len(a) != len(b) {
		c.list("the suites", titles(a), titles(b))
		return
	}
	for i := range a {
		name := a[i].Name
		_ = c.add("the suite", name, b[i].Name) ||
			c.add("the number of prompts in "+name, a[i].Prompts, b[i].Prompts) ||
			c.texts(a[i], b[i], b[i].Hash)
		c.answering(a[i], b[i])
	}
}

// texts compares a suite's prompts with those of another that have a hash. The same file may give others, since
// the first release left out fields that are read now, and the notes then say how to read it as before.
func (c *changes) texts(a, b suiteInfo, hash string) (differs bool) {
	if differs = a.Hash != hash; differs {
		c.note(fmt.Sprintf("the prompts of %s (their text, ids or categories%s)", a.Name, newNotes(a, b)))
	}
	return differs
}

// newNotes continues a sentence with what only the later of two suites notes, other than on its limit.
func newNotes(a, b suiteInfo) (text string) {
	for _, note := range b.Notes {
		if !slices.Contains(a.Notes, note) && !strings.Contains(note, "--per-category") {
			text += ". Now " + note
		}
	}
	return text
}

func titles(suites []suiteInfo) []string {
	names := make([]string, len(suites))
	for i, s := range suites {
		names[i] = s.title(isSwept(suites))
	}
	return names
}

// answering names what differs in how two suites' prompts are answered.
func (c *changes) answering(a, b suiteInfo) {
	c.add("the sampling", a.Sampling, b.Sampling)
	c.add("the protocol of "+a.Name, a.Protocol, b.Protocol)
	c.add("the most tokens for "+a.Name, a.MaxTokens, b.MaxTokens)
}

func (c changes) refusal(dir, contents string) error {
	if len(c) == 0 {
		return nil
	}
	return fmt.Errorf("%s holds %s of a run that differs in %s. Write to another folder, or delete this one to start again",
		dir, contents, strings.Join(c, "; "))
}
