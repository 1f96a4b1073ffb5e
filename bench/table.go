package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tensormem/tensormem/internal/bench/measure"
)

// table is a section's results. Its rows are comparisons, whose first contender is tensormem.
type table struct {
	section
	effort   measure.Effort
	progress io.Writer
	rows     []row
	// text is the body of a table that is not a contest, and so is not in the chart.
	text [][]string
}

type row struct {
	name    string
	results []measure.Result
}

func (t *table) compare(name string, cases ...measure.Case) error {
	fmt.Fprintf(t.progress, "%s: %s\n", t.title, name)
	results, err := t.effort.Compare(cases...)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	t.rows = append(t.rows, row{name, results})
	return nil
}

func byTime(a, b measure.Result) int { return cmp.Compare(a.Nanos, b.Nanos) }

// peers returns the contenders that are not tensormem, fastest first.
func (r row) peers() []measure.Result {
	peers := slices.DeleteFunc(slices.Clone(r.results), func(c measure.Result) bool { return strings.HasPrefix(c.Name, ours) })
	slices.SortFunc(peers, byTime)
	return peers
}

// speed is ours over a peer's.
func (r row) speed(peer measure.Result) float64 { return peer.Nanos / r.results[0].Nanos }

func (r row) cell(contender string) string {
	k := slices.IndexFunc(r.results, func(c measure.Result) bool { return c.Name == contender })
	if k < 0 {
		return ""
	}
	c := r.results[k]
	text := measure.Duration(c.Nanos)
	if c == slices.MinFunc(r.results, byTime) {
		text = "**" + text + "**"
	}
	if c.Allocs >= 0.5 {
		text += fmt.Sprintf(" (%.0f)", c.Allocs)
	}
	return text
}

func (t *table) cells() [][]string {
	if t.text != nil {
		return t.text
	}
	var contenders []string
	for _, r := range t.rows {
		for _, c := range r.results {
			if !slices.Contains(contenders, c.Name) {
				contenders = append(contenders, c.Name)
			}
		}
	}
	lines := [][]string{slices.Concat([]string{""}, contenders, []string{"Our speed over the fastest peer's"})}
	for _, r := range t.rows {
		line := []string{r.name}
		for _, name := range contenders {
			line = append(line, r.cell(name))
		}
		lines = append(lines, append(line, measure.Figure(r.speed(r.peers()[0]))))
	}
	return lines
}

func (t *table) markdown(w io.Writer) {
	fmt.Fprintf(w, "\n### %s\n\n%s\n\n", t.title, t.method)
	for k, line := range t.cells() {
		fmt.Fprintf(w, "| %s |\n", strings.Join(line, " | "))
		if k == 0 {
			fmt.Fprintf(w, "|---|%s\n", strings.Repeat("--:|", len(line)-1))
		}
	}
}
