package eval

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/specdec/specdec/eval/internal/chart"
)

// plottedCategories is the most categories that a plot shows. The tables have all.
const plottedCategories = 24

const noCategory = "(none)"

const lengthAxis = "acceptance length, pooled"

var unsafeInFileName = regexp.MustCompile(`[^\pL\pN_-]+`)

type suitePlot struct {
	suite int
	file  string
	svg   []byte
}

func (r *Report) plots() (plots []suitePlot, err error) {
	for suite, info := range r.setup.Suites {
		runs, _ := r.suiteRuns(suite)
		if runs[0].Answers == 0 {
			continue
		}
		add := func(topic string, draw func(title string, runs []Run) ([]byte, error)) {
			svg, failed := draw(fmt.Sprintf("%s: acceptance by %s", printable(info.Name), topic), runs)
			file := unsafeInFileName.ReplaceAllString(fmt.Sprintf("%d-%.40s-by-%s", suite+1, info.Name, topic), "-") + ".svg"
			plots, err = append(plots, suitePlot{suite, file, svg}), errors.Join(err, failed)
		}
		add("position", plotPositions)
		add("category", plotCategories)
		if slices.ContainsFunc(runs, func(run Run) bool { return !run.Controller }) {
			add("block size", plotBlocks)
		}
		widest := slices.MaxFunc(runs, func(a, b Run) int { return a.Tree - b.Tree }).Tree
		if slices.ContainsFunc(runs, func(run Run) bool { return run.Tree > 0 && run.Tree < widest }) {
			add("tree budget", plotTrees)
		}
	}
	return plots, err
}

func plotPositions(title string, runs []Run) ([]byte, error) {
	c := chart.Chart{Title: title, XLabel: "position of the guess", YLabel: "share of rounds that accept it"}
	for _, run := range runs {
		series := chart.Series{Name: printable(run.label())}
		for i, joint := range run.Joint {
			series.Points = append(series.Points, chart.Point{At: float64(i + 1), Value: joint})
		}
		c.Series = append(c.Series, series)
	}
	return c.Lines()
}

func plotCategories(title string, runs []Run) ([]byte, error) {
	c := chart.Chart{Title: title, XLabel: lengthAxis}
	shown := min(len(runs[0].Categories), plottedCategories)
	names := []string{"all prompts"}
	for _, category := range runs[0].Categories[:shown] {
		names = append(names, categoryName(category))
	}
	for _, run := range runs {
		series := chart.Series{Name: printable(run.label()), Points: []chart.Point{point(0, run.AcceptanceLength, run.Interval)}}
		for i, category := range run.Categories[:shown] {
			series.Points = append(series.Points, point(i+1, category.AcceptanceLength, category.Interval))
		}
		c.Series = append(c.Series, series)
	}
	return c.Rows(names)
}

func categoryName(c Category) string { return printable(cmp.Or(c.Name, noCategory)) }

func plotBlocks(title string, runs []Run) ([]byte, error) {
	return plotSizes(chart.Chart{Title: title, XLabel: "block, in rows"}, runs, func(run Run) (string, int) {
		if run.Tree > 0 {
			return fmt.Sprintf("%s, tree %d", run.Draft, run.Tree), run.Block
		}
		return run.Draft + ", chain", run.Block
	})
}

func plotTrees(title string, runs []Run) ([]byte, error) {
	return plotSizes(chart.Chart{Title: title, XLabel: "tree, in rows"}, runs, func(run Run) (string, int) {
		return fmt.Sprintf("%s, block %d", run.Draft, run.Block), run.Tree
	})
}

// plotSizes draws a line through the runs that place puts in one series, leaving out those of size 0.
func plotSizes(c chart.Chart, runs []Run, place func(Run) (series string, size int)) ([]byte, error) {
	c.YLabel = lengthAxis
	for _, run := range runs {
		name, size := place(run)
		if name = printable(name); size == 0 {
			continue
		}
		i := slices.IndexFunc(c.Series, func(s chart.Series) bool { return s.Name == name })
		if i < 0 {
			i, c.Series = len(c.Series), append(c.Series, chart.Series{Name: name})
		}
		c.Series[i].Points = append(c.Series[i].Points, point(size, run.AcceptanceLength, run.Interval))
		slices.SortFunc(c.Series[i].Points, func(a, b chart.Point) int { return cmp.Compare(a.At, b.At) })
	}
	return c.Lines()
}

func point(at int, value float64, interval *Interval) chart.Point {
	p := chart.Point{At: float64(at), Value: value}
	if interval != nil {
		p.Low, p.High = interval.Low, interval.High
	}
	return p
}
