// Package chart draws a report's plots as SVG.
package chart

import (
	"bytes"
	"fmt"
	"image/color"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// Sizes are in points.
const (
	width      = 400
	plotHeight = 240
	textSize   = 10
	legendRow  = 14
	margin     = 8
	mostTicks  = 16
)

// A Chart is some series on two axes. The axis of the values starts at 0.
type Chart struct {
	Title, XLabel, YLabel string
	Series                []Series
	// Diagonal makes both axes of Lines shares, and shows where they are equal.
	Diagonal bool
}

// A Series is a named set of points. Its index in the Chart decides its colour.
type Series struct {
	Name   string
	Points []Point
}

// A Point is a value at a place, and its interval if Low is below High.
type Point struct{ At, Value, Low, High float64 }

// Lines joins each series' points, with places along the x axis.
func (c Chart) Lines() ([]byte, error) {
	p, _ := c.newPlot()
	places := c.places()
	span := max(places[len(places)-1]-places[0], 1)
	for i, s := range c.Series {
		var points plotter.XYs
		for _, point := range s.Points {
			x := point.At
			if point.Low < point.High { // Side by side, whiskers do not hide each other.
				x += span * min(0.012, 0.08/float64(len(c.Series))) * (float64(i) - float64(len(c.Series)-1)/2)
				p.Add(whisker(i, plotter.XY{X: x, Y: point.Low}, plotter.XY{X: x, Y: point.High}))
			}
			points = append(points, plotter.XY{X: x, Y: point.Value})
		}
		if len(points) > 0 {
			p.Add(&plotter.Line{XYs: points, LineStyle: draw.LineStyle{Color: colour(i), Width: 1.4}}, dots(i, points))
		}
	}
	middle := (places[0] + places[len(places)-1]) / 2
	p.X.Min, p.X.Max = middle-0.56*span, middle+0.56*span
	if c.Diagonal {
		p.Add(&plotter.Line{XYs: plotter.XYs{{}, {X: 1, Y: 1}}, LineStyle: draw.LineStyle{Color: color.Gray{Y: 120}, Width: 0.8, Dashes: []vg.Length{3, 3}}})
		p.X.Min, p.X.Max = 0, 1.02
	} else if len(places) <= mostTicks {
		p.X.Tick.Marker = ticks(places, func(at float64) string { return fmt.Sprint(at) })
	}
	p.Y.Min, p.Y.Max = 0, max(1, 1.04*p.Y.Max)
	return c.render(p, plotHeight)
}

// places lists the points' places in order. There is at least one.
func (c Chart) places() []float64 {
	var places []float64
	for _, s := range c.Series {
		for _, point := range s.Points {
			places = append(places, point.At)
		}
	}
	if places == nil {
		return []float64{1}
	}
	slices.Sort(places)
	return slices.Compact(places)
}

// Rows gives each of names a row of dots. A point's place is its name's index.
func (c Chart) Rows(names []string) ([]byte, error) {
	p, grid := c.newPlot()
	grid.Horizontal.Color = nil
	for row := 1; row < len(names); row++ {
		rule := plotter.NewFunction(func(float64) float64 { return 0.5 - float64(row) })
		rule.Samples, rule.LineStyle = 2, grid.Vertical
		p.Add(rule)
	}
	for i, s := range c.Series {
		offset := 0.7 * ((float64(i)+0.5)/float64(len(c.Series)) - 0.5)
		for _, point := range s.Points {
			y := -point.At - offset
			if point.Low < point.High {
				p.Add(whisker(i, plotter.XY{X: point.Low, Y: y}, plotter.XY{X: point.High, Y: y}))
			}
			p.Add(dots(i, plotter.XYs{{X: point.Value, Y: y}}))
		}
	}
	labels := make(plot.ConstantTicks, len(names))
	for i, name := range names {
		labels[i] = plot.Tick{Value: -float64(i), Label: shorten(name, 20)}
	}
	p.Y.Tick.Marker = labels
	p.Y.Min, p.Y.Max = 0.5-float64(len(names)), 0.5
	p.X.Min, p.X.Max = 0, max(1, 1.04*p.X.Max)
	return c.render(p, vg.Length(max(plotHeight, 60+len(names)*max(16, 6*len(c.Series)))))
}

func (c Chart) newPlot() (*plot.Plot, *plotter.Grid) {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = shorten(c.Title, 64), c.XLabel, c.YLabel
	p.Title.TextStyle.Font, p.Title.Padding = sans(textSize+2), margin
	p.BackgroundColor = nil
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font, axis.Tick.Label.Font = sans(textSize), sans(textSize-1)
		axis.Label.Padding, axis.Padding, axis.Tick.Length = 4, 0, 4
		axis.Color, axis.Tick.Color = color.Gray{Y: 150}, color.Gray{Y: 150}
		axis.Tick.Marker = plot.TickerFunc(roundTicks)
	}
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = color.Gray{Y: 205}, color.Gray{Y: 205}
	p.Add(grid)
	return p, grid
}

// render puts the legend under the plot, where it hides no point.
func (c Chart) render(p *plot.Plot, height vg.Length) ([]byte, error) {
	legend := plot.NewLegend()
	legend.TextStyle.Font, legend.Top, legend.Left, legend.ThumbnailWidth = sans(textSize-1), true, true, 10
	legend.Padding = legendRow - legend.TextStyle.Rectangle("M").Max.Y
	for i, s := range c.Series {
		legend.Add(shorten(s.Name, 80), dots(i, nil))
	}
	legendHeight := vg.Length(legendRow*len(c.Series) + margin)
	canvas := vgsvg.New(width, height+legendHeight+2*margin)
	page := draw.New(canvas)
	page.SetColor(color.White)
	page.Fill(page.Path())
	page = draw.Crop(page, margin, -margin, margin, -margin)
	p.Draw(draw.Crop(page, 0, 0, legendHeight, 0))
	legend.Draw(draw.Crop(page, 2*margin, 0, 0, -height-margin))
	var svg bytes.Buffer
	_, err := canvas.WriteTo(&svg)
	// Few machines have the font that the text was measured in, and Arial has its widths.
	return bytes.ReplaceAll(svg.Bytes(), []byte("font-family:Liberation Sans;"), []byte("font-family:Liberation Sans,Arial,sans-serif;")), err
}

func sans(size vg.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

// colour is from Tableau's ten, strongest first. Later series repeat them with other shapes.
func colour(series int) color.Color {
	palette := []uint32{0x4e79a7, 0xf28e2b, 0x59a14f, 0xe15759, 0xb07aa1, 0x76b7b2, 0x9c755f, 0xedc948, 0xff9da7, 0x79706e}
	rgb := palette[series%len(palette)]
	return color.RGBA{R: uint8(rgb >> 16), G: uint8(rgb >> 8), B: uint8(rgb), A: 0xff}
}

func dots(series int, points plotter.XYs) *plotter.Scatter {
	shapes := []draw.GlyphDrawer{draw.CircleGlyph{}, draw.BoxGlyph{}, draw.PyramidGlyph{}}
	return &plotter.Scatter{XYs: points, GlyphStyle: draw.GlyphStyle{Color: colour(series), Radius: 2.6, Shape: shapes[series%len(shapes)]}}
}

func whisker(series int, from, to plotter.XY) *plotter.Line {
	return &plotter.Line{XYs: plotter.XYs{from, to}, LineStyle: draw.LineStyle{Color: colour(series), Width: 0.8}}
}

// roundTicks are multiples of 1, 2 or 5 times a power of ten.
func roundTicks(low, high float64) []plot.Tick {
	step := 0.1
	for i := 0; (high-low)/step > 8; i++ {
		step *= []float64{2, 2.5, 2}[i%3]
	}
	var places []float64
	for n := 0.0; n*step <= high; n++ {
		if n*step >= low {
			places = append(places, n*step)
		}
	}
	return ticks(places, func(at float64) string { return fmt.Sprintf("%.4g", at) })
}

func ticks(places []float64, label func(float64) string) plot.ConstantTicks {
	all := make(plot.ConstantTicks, len(places))
	for i, at := range places {
		all[i] = plot.Tick{Value: at, Label: label(at)}
	}
	return all
}

// shorten keeps a name's two ends, as paths and settings differ at the end.
func shorten(name string, most int) string {
	runes := []rune(name)
	if len(runes) <= most {
		return name
	}
	return string(runes[:most/2]) + "…" + string(runes[len(runes)-most/2+1:])
}
