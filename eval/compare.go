package eval

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A Comparison is a regression gate's findings on two evaluations of the same prompts.
type Comparison struct {
	Runs []Change `json:"runs"`
	// Changed names the answers whose tokens differ, or that only one evaluation has.
	Changed []string `json:"changed_answers"`
	// Missing names the old runs that have no counterpart.
	Missing []string `json:"missing_runs"`
	// Differences names the options and weights that differ. They alone fail nothing.
	Differences []string `json:"differences"`
	// Passed is false if acceptance dropped too far, an answer changed or a run is missing.
	Passed bool `json:"passed"`
}

// A Change compares the pooled acceptance length of two runs, over the answers that both have.
type Change struct {
	// Suite names the temperature too if either evaluation has several.
	Suite string `json:"suite"`
	// OldRun and NewRun name a drafter and its setting.
	OldRun string  `json:"old_run"`
	NewRun string  `json:"new_run"`
	Old    float64 `json:"old"`
	New    float64 `json:"new"`
	// Relative is New/Old − 1, and Interval is its paired interval.
	Relative float64   `json:"relative"`
	Interval *Interval `json:"relative_interval"`
	Dropped  bool      `json:"dropped"`
}

// Compare reads report.json and answers.jsonl in two evaluations' folders. MaxDrop is the share by which a
// run's acceptance length may fall, such as 0.02. Runs are paired by drafter and setting, and the rest in order.
func Compare(oldDir, newDir string, maxDrop float64) (*Comparison, error) {
	if !(maxDrop >= 0 && maxDrop < 1) {
		return nil, invalid("the greatest drop is %v%%, and must be from 0%% to below 100%%", 100*maxDrop)
	}
	before, err := readSide(oldDir)
	if err != nil {
		return nil, err
	}
	after, err := readSide(newDir)
	if err != nil {
		return nil, err
	}
	differences := before.changes(after.setup)
	differences.add("the device", before.Device, after.Device)
	c := &Comparison{Runs: []Change{}, Changed: []string{}, Missing: []string{}, Differences: append([]string{}, differences...)}
	counterparts := pairVariants(before.Variants, after.Variants)
	swept := isSwept(before.Suites) || isSwept(after.Suites)
	for n, suite := range before.Suites {
		i := slices.IndexFunc(after.Suites, func(s suiteInfo) bool { return s.Hash == suite.Hash && (!swept || s.Temperature == suite.Temperature) })
		if i < 0 || before.Shard.String() != after.Shard.String() {
			return nil, fmt.Errorf("%s did not run the prompts that %s has in %s; give both the same suites, limit, temperatures and shard. They differ in %s",
				newDir, oldDir, printable(suite.title(swept)), cmp.Or(strings.Join(differences, "; "), "the shard"))
		}
		c.addSuite(suite, swept, before.answers[n], after.answers[i], counterparts)
	}
	c.Passed = len(c.Changed) == 0 && len(c.Missing) == 0
	for i := range c.Runs {
		// The margin keeps a drop of exactly maxDrop from failing by a rounding error.
		c.Runs[i].Dropped = -c.Runs[i].Relative > maxDrop+1e-12
		c.Passed = c.Passed && !c.Runs[i].Dropped
	}
	return c, nil
}

// A counterpart is an old variant and the new one that it is compared with.
type counterpart struct {
	oldLabel, newLabel string
	index              int // among the new variants, or -1
}

// pairVariants matches names first. A retrained drafter has another, so as many leftovers pair in order.
func pairVariants(before, after []variant) []counterpart {
	pairs := make([]counterpart, len(before))
	var unmatched, spare []int
	for i, v := range before {
		pairs[i] = counterpart{v.label(), v.label(), slices.IndexFunc(after, func(w variant) bool { return w.label() == v.label() })}
		if pairs[i].index < 0 {
			unmatched = append(unmatched, i)
		}
	}
	for j := range after {
		if !slices.ContainsFunc(pairs, func(p counterpart) bool { return p.index == j }) {
			spare = append(spare, j)
		}
	}
	if len(spare) == len(unmatched) {
		for n, i := range unmatched {
			pairs[i].index, pairs[i].newLabel = spare[n], after[spare[n]].label()
		}
	}
	return pairs
}

func (c *Comparison) addSuite(info suiteInfo, swept bool, before, after []brief, counterparts []counterpart) {
	suite, common := info.title(swept), c.pairAnswers(before, after)
	for i, run := range counterparts {
		if run.index < 0 {
			c.Missing = append(c.Missing, printable(suite+": "+run.oldLabel))
			continue
		}
		var oldParts, newParts []ratio
		for n, both := range common {
			if n == 0 || both[0].ID != common[n-1][0].ID {
				oldParts, newParts = append(oldParts, ratio{}), append(newParts, ratio{})
			}
			oldParts[len(oldParts)-1].add(both[0].decoded, both[0].rounds[i])
			newParts[len(newParts)-1].add(both[1].decoded, both[1].rounds[run.index])
		}
		was, is := bootstrap(oldParts), bootstrap(newParts)
		relative := pair(is, was, func(is, was float64) float64 { return is/was - 1 })
		c.Runs = append(c.Runs, Change{suite, run.oldLabel, run.newLabel, was.value, is.value, relative.value, relative.interval(), false})
	}
}

// pairAnswers returns the answers that both sides have, and notes those that changed.
func (c *Comparison) pairAnswers(before, after []brief) (common [][2]brief) {
	key := func(b brief) turnName { return turnName{"", b.ID, b.Turn, b.Sample} }
	left := map[turnName]brief{}
	for _, b := range after {
		left[key(b)] = b
	}
	for _, was := range before {
		is, ok := left[key(was)]
		delete(left, key(was))
		if ok {
			common = append(common, [2]brief{was, is})
		}
		if !ok || is.tokens != was.tokens {
			c.Changed = append(c.Changed, was.String())
		}
	}
	for _, is := range after {
		if _, extra := left[key(is)]; extra {
			c.Changed = append(c.Changed, is.String())
		}
	}
	return common
}

// WriteTable writes the findings for a terminal.
func (c *Comparison) WriteTable(w io.Writer) error {
	t := table{Header: []string{"suite", "run", "old", "new", "change, %", ""}, Labels: 2}
	for _, run := range c.Runs {
		name, verdict := run.OldRun, "ok"
		if run.NewRun != name {
			name += " -> " + run.NewRun
		}
		if run.Dropped {
			verdict = "DROPPED"
		}
		var percent *Interval
		if run.Interval != nil {
			percent = &Interval{100 * run.Interval.Low, 100 * run.Interval.High}
		}
		t.Rows = append(t.Rows, []string{printable(run.Suite), printable(name), fmt.Sprintf("%.3f", run.Old),
			fmt.Sprintf("%.3f", run.New), withInterval("%+.1f", 100*run.Relative, percent), verdict})
	}
	var text strings.Builder
	t.writeText(&text)
	list := func(title string, items []string) {
		if len(items) > 0 {
			fmt.Fprintf(&text, "%s (%d):\n  %s\n", title, len(items), strings.Join(items[:min(len(items), listedItems)], "\n  "))
		}
	}
	list("The evaluations differ in", c.Differences)
	list("Runs that the new evaluation lacks", c.Missing)
	list("Answers whose tokens changed", c.Changed)
	text.WriteString(map[bool]string{true: "Passed.\n", false: "Failed.\n"}[c.Passed])
	_, err := io.WriteString(w, text.String())
	return err
}
