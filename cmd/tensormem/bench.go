package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/internal/bench/transfer"
)

const (
	benchRounds = 7
	largestSize = 4 << 30
)

// benchReport is what -json prints.
type benchReport struct {
	Device   string   `json:"device"`
	Emulated bool     `json:"emulated"`
	Driver   string   `json:"driver,omitempty"`
	Note     string   `json:"note,omitempty"`
	Results  []sample `json:"results"`
}

type bench struct {
	device  *deviceChoice
	json    bool
	maxSize string
	time    time.Duration
}

func defineBench(flags *flag.FlagSet) action {
	b := &bench{device: deviceFlag(flags, "GPU 0")}
	flags.BoolVar(&b.json, "json", false, "print JSON instead of a table")
	flags.StringVar(&b.maxSize, "max-size", "256MiB", "`size` of the largest transfer; it takes as much device, pinned and pageable memory")
	flags.DurationVar(&b.time, "time", 150*time.Millisecond, "`time` to spend on each figure")
	return b.run
}

func (b *bench) run(_ []string, stdout, stderr io.Writer) (err error) {
	largest, err := humanize.ParseBytes(b.maxSize)
	if err != nil || largest < smallestSize || largest > largestSize {
		return usagef("-max-size is %q, and must be from %s to %s", b.maxSize, size(smallestSize), size(int64(largestSize)))
	}
	if b.time < 0 {
		return usagef("-time is %v, and must not be negative", b.time)
	}
	dev, err := b.device.open()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	info := dev.Info()
	r := benchReport{Device: info.Name, Emulated: info.Emulated, Note: notAGPU}
	if !info.Emulated {
		r.Driver, r.Note = cudaVersion(info.DriverVersion), ""
	}

	timer, err := transfer.Open(dev)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, timer.Close()) }()
	shapes := transferShapes(int(largest))
	for k, s := range shapes {
		fmt.Fprintf(stderr, "[%d/%d] %s\n", k+1, len(shapes), s)
		samples, err := s.sample(timer, measure.Effort{Rounds: benchRounds, Turn: b.time / benchRounds})
		if errors.Is(err, arena.ErrNoMemory) {
			return fmt.Errorf("%s: %w\na smaller -max-size needs less memory", s, err)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s, err)
		}
		r.Results = append(r.Results, samples...)
	}

	if b.json {
		encoder := json.NewEncoder(stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	fmt.Fprintf(stdout, "Device: %s\n", describe(info))
	return r.print(stdout)
}

func (r *benchReport) print(w io.Writer) error {
	if r.Note != "" {
		fmt.Fprintln(w, r.Note)
	}
	fmt.Fprint(w, "GB/s and the time of one blocking transfer. * went through staging.\n\n")
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "Size\tHost rows\t")
	for _, s := range r.Results[:samplesPerShape] {
		fmt.Fprintf(table, "%s %s\t", s.Memory, s.Direction)
	}
	for row := range slices.Chunk(r.Results, samplesPerShape) {
		rows := "dense"
		if row[0].RowBytes > 0 {
			rows = size(row[0].RowBytes)
		}
		fmt.Fprintf(table, "\n%s\t%s\t", size(row[0].Bytes), rows)
		for _, s := range row {
			mark := " "
			if s.Staged {
				mark = "*"
			}
			fmt.Fprintf(table, "%s%s %8s\t", measure.Figure(s.GBPerSecond), mark, measure.Duration(s.Nanoseconds))
		}
	}
	fmt.Fprintln(table)
	return table.Flush()
}
