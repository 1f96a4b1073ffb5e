package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/internal/bench/transfer"
)

// peer is what an aim is judged against.
type peer string

const (
	denseLink  peer = "dense" // the driver's own copy of as many contiguous pinned bytes
	plainTorch peer = "plain" // what a PyTorch user writes first
)

// denseName tells the driver's case from PyTorch's.
const denseName = "cuMemcpyAsync"

// aim is the least that our speed should be, over a peer's.
type aim struct {
	peer  peer
	ratio float64
}

// report prints each row as it is measured, so that a run that is cut short keeps what it had.
type report struct {
	out                     io.Writer
	met, missed, unmeasured int
	failures                int
}

func (r *report) row(cells ...any) {
	fmt.Fprintln(r.out, strings.TrimRight(fmt.Sprintf("%-38s %9s %6s %5s %8s %6s %6s %6s  %-16s %s", cells...), " "))
}

func (r *report) start(out io.Writer) {
	*r = report{out: out}
	fmt.Fprint(out, "\nDense, Plain and Best are our speed over that of the driver's dense pinned copy, and of PyTorch's plain and best ways.\n\n")
	r.row("Work", "Ours", "GB/s", "Calls", "Link", "Dense", "Plain", "Best", "PyTorch's best", "Aims")
}

// add prints a result that moved size bytes.
func (r *report) add(result transfer.Result, size int, aims ...aim) {
	speeds, best, bestName := map[peer]float64{}, 0.0, ""
	for _, p := range result.Peers {
		speed := p.Nanos / result.Nanos
		switch {
		case p.Name == denseName:
			speeds[denseLink] = speed
		case bestName == "":
			speeds[plainTorch] = speed
			fallthrough
		case speed < best:
			best, bestName = speed, p.Name
		}
	}
	verdicts := make([]string, len(aims))
	for k, a := range aims {
		verdicts[k] = fmt.Sprintf("%s %g %s", a.peer, a.ratio, r.judge(speeds[a.peer], a.ratio))
	}
	calls, link := "-", "-" // for work that is not on the bench's stream
	if result.Calls > 0 {
		calls, link = fmt.Sprint(result.Calls), humanize.IBytes(uint64(result.LinkBytes))
	}
	r.row(result.Name, measure.Duration(result.Nanos), measure.Figure(result.Rate(size)), calls, link,
		ratio(speeds[denseLink]), ratio(speeds[plainTorch]), ratio(best), bestName, strings.Join(verdicts, ", "))
}

func ratio(speed float64) string {
	if speed == 0 {
		return "-"
	}
	return measure.Figure(speed)
}

func (r *report) judge(speed, aim float64) string {
	switch {
	case speed == 0:
		r.unmeasured++
		return "not measured"
	case speed < aim:
		r.missed++
		return "MISSED"
	}
	r.met++
	return "met"
}

// failed prints and counts an error, if there is one. The rest still runs, since time on a GPU is scarce.
func (r *report) failed(name string, err error) {
	if err != nil {
		r.failures++
		fmt.Fprintf(r.out, "%-38s FAIL: %v\n", name, err)
	}
}

func (r *report) finish() error {
	fmt.Fprintf(r.out, "\nAims: %d met, %d missed, %d not measured\n", r.met, r.missed, r.unmeasured)
	if r.failures > 0 {
		return fmt.Errorf("%d failures", r.failures)
	}
	return nil
}
