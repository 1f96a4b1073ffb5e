package main

import (
	"fmt"
	"html"
	"io"
	"math"

	"github.com/tensormem/tensormem/internal/bench/measure"
)

// The chart's geometry, in pixels.
const (
	width      = 900
	margin     = 16
	headHeight = 104
	rowHeight  = 21
	barHeight  = 12
	centre     = 485 // where the speeds are equal
	perDecade  = 95
	decades    = 2 // on each side
	valueAt    = centre + decades*perDecade + 62
)

// level is the band around 1 that the noise of a shared machine covers.
const level = 1.05

// The chart brings its own background, so it reads on any page, whichever scheme the viewer reports.
const style = `text{font-family:system-ui,"Segoe UI",Helvetica,Arial,sans-serif;font-size:13px;fill:#1f2328}
.page{fill:#ffffff;stroke:#d1d9e0}.grid{stroke:#d1d9e0}.axis{stroke:#59636e}.note{fill:#59636e}
.faster{fill:#0969da}.slower{fill:#bc4c00}.level{fill:#59636e}.peer{fill:#ffffff;stroke:#59636e}
@media (prefers-color-scheme:dark){text{fill:#f0f6fc}.page{fill:#0d1117;stroke:#3d444d}.grid{stroke:#3d444d}
.axis{stroke:#9198a1}.note{fill:#9198a1}.faster{fill:#4493f8}.slower{fill:#f0883e}.level{fill:#9198a1}
.peer{fill:#0d1117;stroke:#9198a1}}`

// place is the position of a ratio of speeds on the logarithmic axis.
func place(speed float64) float64 {
	return centre + perDecade*max(-decades, min(decades, math.Log10(speed)))
}

func label(w io.Writer, x float64, y int, attributes, text string) {
	fmt.Fprintf(w, "<text x=\"%.1f\" y=\"%d\" %s>%s</text>\n", x, y, attributes, html.EscapeString(text))
}

// draw shows each comparison as a bar from the fastest peer's speed to ours.
func draw(w io.Writer, tables []*table, machine string) {
	const title, bold = "Speed of tensormem over its peers", `font-weight="bold"`
	bottom := headHeight
	for _, t := range tables {
		if len(t.rows) > 0 {
			bottom += (len(t.rows)+1)*rowHeight + rowHeight/2
		}
	}
	height := bottom + 2*rowHeight
	fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">`+"\n", width, height)
	fmt.Fprintf(w, "<title>%s</title>\n<style>%s</style>\n", title, style)
	fmt.Fprintf(w, `<rect class="page" x="0.5" y="0.5" width="%d" height="%d" rx="6"/>`+"\n", width-1, height-1)
	label(w, margin, 28, bold+` style="font-size:17px"`, title)
	label(w, margin, 48, `class="note"`, "Bars: against the fastest peer, which is named. Rings: against each of the others. The axis stops at 100 times.")
	label(w, centre-12, 76, `class="slower" text-anchor="end" `+bold, "we are slower")
	label(w, centre+12, 76, `class="faster" `+bold, "we are faster")
	for decade := -decades; decade <= decades; decade++ {
		speed, class := math.Pow10(decade), "grid"
		if decade == 0 {
			class = "axis"
		}
		label(w, place(speed), headHeight-8, `class="note" text-anchor="middle"`, fmt.Sprintf("%g×", speed))
		fmt.Fprintf(w, `<line class="%s" x1="%.1f" x2="%.1[2]f" y1="%d" y2="%d"/>`+"\n", class, place(speed), headHeight, bottom)
	}
	y := headHeight
	for _, t := range tables {
		if len(t.rows) == 0 {
			continue
		}
		y += rowHeight
		label(w, margin, y, bold, t.title)
		for _, r := range t.rows {
			y += rowHeight
			drawRow(w, y, r)
		}
		y += rowHeight / 2
	}
	label(w, margin, height-margin, `class="note"`, machine+". No GPU is involved.")
	fmt.Fprintln(w, "</svg>")
}

func drawRow(w io.Writer, y int, r row) {
	peers := r.peers()
	speed, class := r.speed(peers[0]), "level"
	if speed > level {
		class = "faster"
	} else if speed < 1/level {
		class = "slower"
	}
	top := y - barHeight + 2
	label(w, 2*margin, y, "", r.name)
	fmt.Fprintf(w, `<rect class="%s" x="%.1f" y="%d" width="%.1f" height="%d"/>`+"\n",
		class, min(centre, place(speed)), top, max(1, math.Abs(place(speed)-centre)), barHeight)
	for _, peer := range peers[1:] {
		fmt.Fprintf(w, `<circle class="peer" cx="%.1f" cy="%d" r="3"><title>%s</title></circle>`+"\n",
			place(r.speed(peer)), top+barHeight/2, html.EscapeString(peer.Name))
	}
	label(w, valueAt, y, `class="`+class+`" text-anchor="end" font-weight="bold"`, measure.Figure(speed)+"×")
	label(w, valueAt+10, y, `class="note"`, peers[0].Name)
}
