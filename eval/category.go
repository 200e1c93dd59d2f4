package eval

import (
	"cmp"
	"fmt"
	"slices"
)

// A Category is a Run's figures for some of its prompts.
type Category struct {
	Name             string    `json:"name"`
	Prompts          int       `json:"prompts"`
	AcceptanceLength float64   `json:"acceptance_length"`
	Interval         *Interval `json:"acceptance_length_interval"`
	PerPrompt        float64   `json:"acceptance_length_per_prompt"`
	// Speedup is 0 for a replay.
	Speedup float64 `json:"speedup,omitempty"`

	PerPromptInterval *Interval `json:"acceptance_length_per_prompt_interval"`
	SpeedupInterval   *Interval `json:"speedup_interval,omitempty"`
	// MinusBest compares it with the same prompts in the suite's best run. It is nil in that run.
	MinusBest *Difference `json:"minus_best,omitempty"`
}

const (
	noCategory    = "(none)"
	allCategories = "(all)"
)

func categoryName(c Category) string { return printable(cmp.Or(c.Name, noCategory)) }

// byCategory groups prompts in the order in which their categories first appear. It is nil if they have none.
func byCategory(prompts []figures) (groups [][]figures) {
	if !slices.ContainsFunc(prompts, func(p figures) bool { return p.category != "" }) {
		return nil
	}
	places := map[string]int{}
	for _, p := range prompts {
		if _, seen := places[p.category]; !seen {
			places[p.category], groups = len(groups), append(groups, nil)
		}
		groups[places[p.category]] = append(groups[places[p.category]], p)
	}
	return groups
}

// addCategories gives a suite's runs their categories.
func (r *Report) addCategories(suite int, tallies []tally) {
	runs, first := r.suiteRuns(suite)
	best := r.best(suite)
	groups := make([][][]figures, len(runs))
	for i := range runs {
		groups[i] = byCategory(tallies[i].prompts)
	}
	for n, group := range groups[best-first] {
		baseline, _ := estimateAll(group)
		for i := range runs {
			c, e := newCategory(groups[i][n], r.timed())
			if first+i != best {
				c.MinusBest = new(r.difference(first+i, best, e, baseline))
			}
			runs[i].Categories = append(runs[i].Categories, c)
		}
	}
}

func newCategory(prompts []figures, timed bool) (Category, estimates) {
	e, perPrompt := estimateAll(prompts)
	c := Category{
		Name: prompts[0].category, Prompts: len(prompts), AcceptanceLength: e.length.value, Interval: e.length.interval(),
		PerPrompt: perPrompt.value, PerPromptInterval: perPrompt.interval(),
	}
	if timed {
		c.Speedup, c.SpeedupInterval = e.speedup.value, e.speedup.interval()
	}
	return c, e
}

// categoriesAndAll lists the categories of the run with that index, and then all its prompts as one.
func (r *Report) categoriesAndAll(index int) []Category {
	run := r.Runs[index]
	all := Category{
		Name: allCategories, Prompts: run.Prompts, AcceptanceLength: run.AcceptanceLength, Interval: run.Interval,
		PerPrompt: run.PerPrompt, PerPromptInterval: run.PerPromptInterval, Speedup: run.Speedup, SpeedupInterval: run.SpeedupInterval,
	}
	if best := r.best(index / len(r.setup.Variants)); best != index {
		all.MinusBest = new(r.gap(index, best))
	}
	return append(slices.Clip(run.Categories), all)
}

// A categoryFigure is one way to show a Category.
type categoryFigure struct {
	title string
	cell  func(Category) string
}

// categoryFigures leads with the average of the suite's protocol.
func (r *Report) categoryFigures(suite int) []categoryFigure {
	all := []categoryFigure{{"pooled length", func(c Category) string { return withInterval("%.2f", c.AcceptanceLength, c.Interval) }}}
	if r.setup.Suites[suite].Protocol == DFlash {
		all = slices.Insert(all, 0, categoryFigure{"per prompt (DFlash)", func(c Category) string { return withInterval("%.2f", c.PerPrompt, c.PerPromptInterval) }})
	}
	if len(r.setup.Variants) > 1 {
		all = append(all, categoryFigure{"pooled, minus best", func(c Category) string {
			if c.MinusBest == nil {
				return "best run"
			}
			return withInterval("%+.2f", c.MinusBest.AcceptanceLength, c.MinusBest.Interval)
		}})
	}
	if r.timed() {
		all = append(all, categoryFigure{"speed-up", func(c Category) string { return withInterval("%.2f", c.Speedup, c.SpeedupInterval) }})
	}
	return all
}

// categoryTable has a row for each run in each of a suite's first categories. It is empty for fewer than two.
func (r *Report) categoryTable(suite, most int) table {
	runs, _ := r.suiteRuns(suite)
	t, figures := table{Header: []string{"category", "drafter", "setting"}, Labels: 3}, r.categoryFigures(suite)
	for _, f := range figures {
		t.Header = append(t.Header, f.title)
	}
	for n := 0; n < min(len(runs[0].Categories), most) && len(runs[0].Categories) > 1; n++ {
		for i, run := range runs {
			c := run.Categories[n]
			row := []string{"", printable(run.variant().drafter()), run.variant().setting()}
			if i == 0 {
				row[0] = fmt.Sprintf("%s (%d)", categoryName(c), c.Prompts)
			}
			for _, f := range figures {
				row = append(row, f.cell(c))
			}
			t.Rows = append(t.Rows, row)
		}
	}
	return t
}
