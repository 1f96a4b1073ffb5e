// Command bench compares tensormem with what a Go program would use instead. It prints Markdown tables, and can draw
// them as a chart. Nothing here involves a GPU.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/view"
)

// The contenders, as the tables name them.
const (
	ours     = "tensormem"
	ourScope = ours + ", Scope"
	byMake   = "make"
	reused   = "reused slice"
	syncPool = "sync.Pool"
	goLoop   = "Go loop"
	arrowGo  = "arrow-go"
	gonum    = "gonum"
	gorgonia = "gorgonia"
)

type section struct {
	key, title, method string
	fill               func(*table) error
}

var sections = []section{
	{"alloc", "Allocate and free, not zeroed", uninitMethod, uninitialised},
	{"zeroed", "Allocate and free, zeroed", zeroedMethod, zeroed},
	{"views", "Views", viewsMethod, views},
	{"copies", "Copies to a dense buffer", copiesMethod, copies},
	{"gather", "Gathering rows", gatherMethod, gathers},
	{"fill", "Filling", fillMethod, fills},
	{"request", "A request of 1 to 64 rows", requestMethod, requests},
	{"queue", "Queueing a small pinned upload", queueMethod, queueing},
}

func main() {
	effort := measure.Effort{Collect: true}
	flag.IntVar(&effort.Rounds, "rounds", 15, "`number` of turns for each contender")
	flag.DurationVar(&effort.Turn, "turn", 50*time.Millisecond, "`length` of a turn")
	only := flag.String("only", "", "run one `section`, and draw no chart: alloc, zeroed, views, copies, gather, fill, request or queue")
	chart := flag.String("chart", "", "write an SVG chart to `file`")
	flag.Parse()
	chosen := choose(*only)
	if flag.NArg() > 0 || effort.Rounds < 1 || len(chosen) == 0 {
		flag.Usage()
		os.Exit(2)
	}
	tables, err := run(chosen, effort, os.Stdout, os.Stderr)
	if err == nil && *chart != "" && *only == "" {
		var svg bytes.Buffer
		draw(&svg, tables, machine())
		err = os.WriteFile(*chart, svg.Bytes(), 0o644)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func choose(key string) (chosen []section) {
	for _, s := range sections {
		if key == "" || key == s.key {
			chosen = append(chosen, s)
		}
	}
	return chosen
}

func run(chosen []section, effort measure.Effort, out, progress io.Writer) (tables []*table, err error) {
	defer view.SetThreads(view.SetThreads(1)) // no peer copies on more
	fmt.Fprintf(out, "%s. Medians of %d interleaved turns of %v. Heap allocations are in brackets, and the fastest is bold.\n",
		machine(), effort.Rounds, effort.Turn)
	for _, s := range chosen {
		t := &table{section: s, effort: effort, progress: progress}
		if err := s.fill(t); err != nil {
			return nil, fmt.Errorf("%s: %w", s.title, err)
		}
		t.markdown(out)
		tables = append(tables, t)
	}
	return tables, nil
}

func machine() string {
	text := fmt.Sprintf("%s, %s/%s, GOMAXPROCS %d", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
	info, _ := os.ReadFile("/proc/cpuinfo") // without it the processor goes unnamed
	for line := range strings.Lines(string(info)) {
		if key, name, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			return strings.TrimSpace(name) + ", " + text
		}
	}
	return text
}

// check stops the benchmark if a call fails that cannot on these inputs. It is inlined, so timed loops can use it.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

// loop is a contender that brings its own loop.
func loop(name string, run func(n int)) measure.Case {
	return measure.Case{Name: name, Run: func(n int) error { run(n); return nil }}
}
