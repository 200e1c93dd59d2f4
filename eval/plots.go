package eval

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"github.com/specdec/specdec/eval/internal/chart"
)

// shownCategories is the most categories that a plot or a terminal shows. The files have all.
const shownCategories = 24

const lengthAxis = "acceptance length, pooled"

var unsafeInFileName = regexp.MustCompile(`[^\pL\pN_-]+`)

// plotKinds each give nil for runs that would make a plot of single points.
var plotKinds = []struct {
	topic string
	draw  func(title string, runs []Run) ([]byte, error)
}{
	{"position", plotPositions}, {"category", plotCategories}, {"block size", plotBlocks}, {"draft block", plotDraftBlocks},
	{"tree budget", plotTrees}, {"stated chance", plotCalibration}, {"choice among k", plotCeilings},
}

type suitePlot struct {
	suite int
	file  string
	svg   []byte
}

func (r *Report) plotFile(suite int, topic string) string {
	return unsafeInFileName.ReplaceAllString(fmt.Sprintf("%d-%.40s-by-%s", suite+1, r.setup.Suites[suite].Name, topic), "-") + ".svg"
}

func (r *Report) plots() (plots []suitePlot, err error) {
	for suite := range r.setup.Suites {
		runs, _ := r.suiteRuns(suite)
		if runs[0].Answers == 0 {
			continue
		}
		for _, kind := range plotKinds {
			svg, err := kind.draw(fmt.Sprintf("%s: acceptance by %s", printable(r.setup.title(suite)), kind.topic), runs)
			if err != nil {
				return nil, err
			}
			if svg != nil {
				plots = append(plots, suitePlot{suite, r.plotFile(suite, kind.topic), svg})
			}
		}
	}
	return plots, nil
}

// drawLines gives nil unless some series makes a line.
func drawLines(c chart.Chart) ([]byte, error) {
	if !slices.ContainsFunc(c.Series, func(s chart.Series) bool { return len(s.Points) > 1 }) {
		return nil, nil
	}
	c.Series = slices.DeleteFunc(c.Series, func(s chart.Series) bool { return len(s.Points) == 0 })
	return c.Lines()
}

func plotPositions(title string, runs []Run) ([]byte, error) {
	c := chart.Chart{Title: title, XLabel: "position of the guess", YLabel: "share of rounds that accept it"}
	for _, run := range runs {
		series := chart.Series{Name: printable(run.label())}
		for i, joint := range run.Joint[:run.positions()] {
			series.Points = append(series.Points, chart.Point{At: float64(i + 1), Value: joint})
		}
		c.Series = append(c.Series, series)
	}
	return drawLines(c)
}

func plotCategories(title string, runs []Run) ([]byte, error) {
	c := chart.Chart{Title: title, XLabel: lengthAxis}
	shown := min(len(runs[0].Categories), shownCategories)
	if shown < 2 {
		return nil, nil
	}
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

// plotBlocks draws a capped block where it really ran.
func plotBlocks(title string, runs []Run) ([]byte, error) {
	return plotSizes(chart.Chart{Title: title, XLabel: "block, in rows"}, runs, func(v variant) (string, int) {
		if v.capped() {
			v.Block = v.LongestChain
		}
		return v.drafter() + shape(v), v.Block
	})
}

// plotDraftBlocks takes the runs that verify the whole of their drafter's block.
func plotDraftBlocks(title string, runs []Run) ([]byte, error) {
	return plotSizes(chart.Chart{Title: title, XLabel: "the drafter's block size"}, runs, func(v variant) (string, int) {
		if v.Block < v.LongestChain {
			return "", 0
		}
		return v.Draft + shape(v), v.DraftBlock
	})
}

// shape is a setting without its block.
func shape(v variant) string {
	name := ", chain"
	if v.Tree > 0 {
		name = fmt.Sprint(", tree ", v.Tree)
	}
	if v.Rule != Shared {
		name += ", " + v.Rule.String()
	}
	return name
}

func plotTrees(title string, runs []Run) ([]byte, error) {
	return plotSizes(chart.Chart{Title: title, XLabel: "tree, in rows"}, runs, func(v variant) (string, int) {
		tree := v.Tree
		v.Tree = 0
		return v.title(), tree
	})
}

// plotSizes draws a line through the runs that place puts in one series, leaving out those of size 0.
func plotSizes(c chart.Chart, runs []Run, place func(variant) (series string, size int)) ([]byte, error) {
	c.YLabel = lengthAxis
	for _, run := range runs {
		name, size := place(run.variant())
		if name = printable(name); size == 0 {
			continue
		}
		i := slices.IndexFunc(c.Series, func(s chart.Series) bool { return s.Name == name })
		if i < 0 {
			i, c.Series = len(c.Series), append(c.Series, chart.Series{Name: name})
		}
		points := append(c.Series[i].Points, point(size, run.AcceptanceLength, run.Interval))
		slices.SortStableFunc(points, func(a, b chart.Point) int { return cmp.Compare(a.At, b.At) })
		c.Series[i].Points = slices.CompactFunc(points, func(a, b chart.Point) bool { return a.At == b.At })
	}
	return drawLines(c)
}

func plotCalibration(title string, runs []Run) ([]byte, error) {
	c := chart.Chart{Title: title, XLabel: "chance that the drafter gave", YLabel: "share of guesses that were right", Diagonal: true}
	return plotFailures(c, runs, func(f *Failures) (points []chart.Point) {
		for _, bin := range f.Calibration {
			if bin.Guesses > 0 {
				points = append(points, chart.Point{At: bin.Chance, Value: bin.Right})
			}
		}
		return points
	})
}

func plotCeilings(title string, runs []Run) ([]byte, error) {
	c := chart.Chart{Title: title, XLabel: "k, for a perfect choice among the drafter's best k", YLabel: lengthAxis}
	return plotFailures(c, runs, func(f *Failures) (points []chart.Point) {
		for _, ceiling := range f.Ceilings {
			points = append(points, point(ceiling.Best, ceiling.AcceptanceLength, nil))
		}
		return points
	})
}

func plotFailures(c chart.Chart, runs []Run, points func(*Failures) []chart.Point) ([]byte, error) {
	for _, run := range runs {
		if run.Failures != nil {
			c.Series = append(c.Series, chart.Series{Name: printable(run.label()), Points: points(run.Failures)})
		}
	}
	return drawLines(c)
}

func point(at int, value float64, interval *Interval) chart.Point {
	p := chart.Point{At: float64(at), Value: value}
	if interval != nil {
		p.Low, p.High = interval.Low, interval.High
	}
	return p
}
