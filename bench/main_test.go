package main

import (
	"encoding/xml"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"

	"github.com/tensormem/tensormem/internal/bench/measure"
)

// The copies and the requests check their contenders' results before they time them.
func TestEverySectionRuns(t *testing.T) {
	var out strings.Builder
	tables, err := run(sections, measure.Effort{Rounds: 1}, &out, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, allocSizes[len(allocSizes)-1], len(keptSlice)*floatSize)
	for _, table := range tables {
		assert.Contains(t, out.String(), "### "+table.title)
		for _, r := range table.rows {
			assert.Equal(t, ours, r.results[0].Name)
		}
	}
}

func TestViewsAreAlike(t *testing.T) {
	_, err := run(choose("views"), measure.Effort{Rounds: 1}, io.Discard, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, []int{16, 4, 64}, keptView.Shape().Dims())
	assert.EqualValues(t, []int{16, 4, 64}, keptDense.Shape())
	assert.Equal(t, []int64{16, 4, 64}, keptArrow.Shape())
	assert.Equal(t, mat.NewDense(64, 64, nil).T(), keptMatrix)
}

var contest = &table{section: section{title: "Title", method: "Method."}, rows: []row{
	{"won", []measure.Result{{Name: ours, Nanos: 10}, {Name: gonum, Nanos: 3000, Allocs: 2}, {Name: reused, Nanos: 100}}},
	{"lost <&>", []measure.Result{{Name: ours, Nanos: 50}, {Name: ourScope, Nanos: 1}, {Name: reused, Nanos: 5}}},
}}

func TestMarkdown(t *testing.T) {
	var out strings.Builder
	contest.markdown(&out)
	assert.Equal(t, `
### Title

Method.

|  | tensormem | gonum | reused slice | tensormem, Scope | Our speed over the fastest peer's |
|---|--:|--:|--:|--:|--:|
| won | **10.0 ns** | 3.00 µs (2) | 100 ns |  | 10.0 |
| lost <&> | 50.0 ns |  | 5.00 ns | **1.00 ns** | 0.10 |
`, out.String())
}

func TestChartShowsWinsAndLosses(t *testing.T) {
	var out strings.Builder
	draw(&out, []*table{contest}, "a machine")
	type bar struct {
		Class string  `xml:"class,attr"`
		X     float64 `xml:"x,attr"`
		Width float64 `xml:"width,attr"`
	}
	var svg struct {
		Bars  []bar    `xml:"rect"`
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(out.String()), &svg))
	assert.Equal(t, []bar{{"faster", centre, perDecade}, {"slower", centre - perDecade, perDecade}}, svg.Bars[1:])
	assert.Subset(t, svg.Texts, []string{"lost <&>", "0.10×", "10.0×"})
}
