// Package chart draws line charts with logarithmic axes as SVG.
package chart

import (
	"fmt"
	"html"
	"math"
	"strconv"
	"strings"
)

// Point is one measurement. One that is not positive has no place on the axes and is left out.
type Point struct{ X, Y float64 }

// Series is a line, with its points for each panel in rising order of X.
type Series struct {
	Name   string
	Bold   bool
	Dashed bool
	Panels [][]Point
}

const (
	panelWidth, plotWidth = 440, 350
	plotLeft, plotTop     = 66, 44
	plotHeight            = 260
	legendTop             = plotTop + plotHeight + 66
	legendColumn          = 170
)

// The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
var colours = []string{"#000000", "#0072b2", "#56b4e9", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#777777", "#882255", "#999933", "#332288", "#44aa99"}

type canvas struct{ strings.Builder }

func (c *canvas) add(format string, args ...any) { _, _ = fmt.Fprintf(c, format+"\n", args...) }

func (c *canvas) text(x, y float64, attributes, s string) {
	c.add(`<text x="%.1f" y="%.1f" %s>%s</text>`, x, y, attributes, html.EscapeString(s))
}

func (c *canvas) gridLine(x1, y1, x2, y2 float64) {
	c.add(`<path d="M%.1f %.1fL%.1f %.1f" stroke="#dddddd"/>`, x1, y1, x2, y2)
}

// SVG draws a panel for each title, side by side over one legend.
func SVG(titles []string, xLabel string, xTicks []float64, series []Series) string {
	width := panelWidth * len(titles)
	columns := (width - plotLeft) / legendColumn
	height := legendTop + 20*((len(series)+columns-1)/columns)
	var c canvas
	c.add(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12">`, width, height)
	c.add(`<rect width="100%%" height="100%%" fill="#ffffff"/>`)
	for panel, title := range titles {
		c.add(`<g transform="translate(%d %d)">`, panel*panelWidth+plotLeft, plotTop)
		c.text(0, -18, `font-size="14" font-weight="bold"`, title)
		c.text(plotWidth/2, plotHeight+38, `text-anchor="middle"`, xLabel)
		c.plot(panel, xTicks, series)
		c.add(`</g>`)
	}
	for i, s := range series {
		x, y := plotLeft+i%columns*legendColumn, legendTop+i/columns*20
		c.add(`<path d="M%d %dh26" %s/>`, x, y-4, stroke(i, s))
		c.text(float64(x+32), float64(y), "", s.Name)
	}
	c.add(`</svg>`)
	return c.String()
}

func (c *canvas) plot(panel int, xTicks []float64, series []Series) {
	low, high := math.Inf(1), math.Inf(-1)
	for _, s := range series {
		for _, p := range s.Panels[panel] {
			if p.Y > 0 {
				low, high = min(low, math.Floor(math.Log10(p.Y))), max(high, math.Ceil(math.Log10(p.Y)))
			}
		}
	}
	if low > high {
		return
	}
	high = max(high, low+1)
	x := func(v float64) float64 {
		return plotWidth * math.Log(v/xTicks[0]) / math.Log(xTicks[len(xTicks)-1]/xTicks[0])
	}
	y := func(v float64) float64 { return plotHeight * (high - math.Log10(v)) / (high - low) }
	label := func(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }

	for _, tick := range xTicks {
		c.gridLine(x(tick), 0, x(tick), plotHeight)
		c.text(x(tick), plotHeight+18, `text-anchor="middle"`, label(tick))
	}
	for power := low; power <= high; power++ {
		tick := math.Pow10(int(power))
		c.gridLine(0, y(tick), plotWidth, y(tick))
		c.text(-8, y(tick)+4, `text-anchor="end"`, label(tick))
	}
	for i, s := range series {
		var points []string
		for _, p := range s.Panels[panel] {
			if p.Y > 0 {
				points = append(points, fmt.Sprintf("%.1f,%.1f", x(p.X), y(p.Y)))
				c.add(`<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, x(p.X), y(p.Y), colours[i%len(colours)])
			}
		}
		c.add(`<polyline points="%s" %s/>`, strings.Join(points, " "), stroke(i, s))
	}
}

func stroke(i int, s Series) string {
	width, dashes := 1.5, "none"
	if s.Bold {
		width = 3
	}
	if s.Dashed {
		dashes = "5 4"
	}
	return fmt.Sprintf(`fill="none" stroke="%s" stroke-width="%g" stroke-dasharray="%s"`, colours[i%len(colours)], width, dashes)
}
