package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"
)

const barWidth = 24

// progressBar redraws one line on a terminal. To a log it writes a whole line now and then, and one at the end.
type progressBar struct {
	w           io.Writer
	label       string
	terminal    bool
	began, last time.Time
	done, total int64 // bytes
}

func newProgressBar(w io.Writer, label string) *progressBar {
	b := &progressBar{w: w, label: label, began: time.Now()}
	if file, ok := w.(*os.File); ok {
		info, err := file.Stat()
		b.terminal = err == nil && info.Mode()&os.ModeCharDevice != 0
	}
	if !b.terminal {
		b.last = b.began
	}
	return b
}

func (b *progressBar) show(done, total int64) {
	b.done, b.total = done, total
	if since := time.Since(b.last); b.terminal && since > 100*time.Millisecond {
		b.draw("")
	} else if since > 5*time.Second {
		b.draw("\n")
	}
}

// finish ends the line, and returns the time since the bar was made.
func (b *progressBar) finish() time.Duration {
	took := time.Since(b.began)
	if b.total > 0 {
		b.draw("\n")
	} else if b.terminal && !b.last.IsZero() {
		fmt.Fprintln(b.w)
	}
	return took
}

func (b *progressBar) draw(end string) {
	b.last = time.Now()
	share := float64(b.done) / float64(max(b.total, 1))
	line := fmt.Sprintf("%-9s [%-*s] %3d%%  %s of %s  %s", b.label, barWidth, strings.Repeat("#", int(share*barWidth)),
		int(share*100), size(b.done), size(b.total), rate(b.done, b.last.Sub(b.began)))
	if b.terminal {
		line = fmt.Sprintf("\r%-78s", line) // the spaces cover a longer line from before
	}
	fmt.Fprint(b.w, line, end)
}
