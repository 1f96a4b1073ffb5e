// Command compare times transfers to GPU 0 beside the bare driver and PyTorch, and prints each ratio beside its aim.
// A missed aim is a result, not a failure.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/bench/measure"
)

// comparison takes turns between the library and its peers, and writes the table.
type comparison struct {
	effort measure.Effort
	sides  []int // of the square float32 matrices that are sent
	dev    *hostdev.Device
	table  *tabwriter.Writer
}

func main() {
	python := flag.String("python", "python3", "the `interpreter` that has PyTorch")
	script := flag.String("script", "pytorch.py", "the `file` with PyTorch's side")
	device := flag.String("torch-device", "cuda", "PyTorch's `device`; cpu only tries the script out")
	flag.Parse()
	c := comparison{effort: measure.Effort{Rounds: 9, Turn: 40 * time.Millisecond}, sides: []int{1024, 2048, 4096}}
	if err := c.run(os.Stdout, *python, *script, *device); err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

// run compares with the PyTorch that a command line starts.
func (c *comparison) run(out io.Writer, command ...string) (err error) {
	if c.dev, err = hostdev.Open(0); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.dev.Close()) }()
	fmt.Fprintln(out, "Device:", c.dev.Info().Name)
	peer, failed := startTorch(command)
	switch {
	case errors.Is(failed, errNoTorch):
		fmt.Fprintf(out, "PyTorch: not compared: %v\n", failed)
		failed = nil
	case failed == nil:
		fmt.Fprintln(out, "PyTorch:", peer.banner)
		defer func() { err = errors.Join(err, peer.close()) }()
	}

	c.table = tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(c.table, "\nTransfer\tOurs\tGB/s\tPeer\tTheirs\tOur speed\tAim")
	return errors.Join(failed, c.pinned(), c.matrices(peer), c.request(peer), c.table.Flush())
}

// race adds a row for each peer. The aim, a ratio of speeds, applies to the first; the others are its cleverer variants.
func (c *comparison) race(ours measure.Case, size int, aim float64, peers ...measure.Case) error {
	results, err := c.effort.Compare(append([]measure.Case{ours}, peers...)...)
	if err != nil {
		return err
	}
	for _, row := range rows(results, size, aim) {
		fmt.Fprintln(c.table, strings.Join(row, "\t"))
	}
	return nil
}

func rows(results []measure.Result, size int, aim float64) (rows [][]string) {
	ours := results[0]
	start := []string{ours.Name, measure.Duration(ours.Nanos), measure.Figure(ours.Rate(size))}
	if len(results) == 1 {
		return [][]string{append(start, "none", "", "", fmt.Sprintf("%g: not measured", aim))}
	}
	for k, peer := range results[1:] {
		speed, verdict := peer.Nanos/ours.Nanos, ""
		switch {
		case k > 0:
			start = make([]string, len(start))
		case speed >= aim:
			verdict = fmt.Sprintf("%g: met", aim)
		default:
			verdict = fmt.Sprintf("%g: MISSED", aim)
		}
		rows = append(rows, append(start, peer.Name, measure.Duration(peer.Nanos), fmt.Sprintf("%.3f x", speed), verdict))
	}
	return rows
}
