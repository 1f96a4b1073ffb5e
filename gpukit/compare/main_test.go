package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/internal/testing/standin"
)

func TestRowsJudgeOnlyTheFirstPeer(t *testing.T) {
	results := []measure.Result{{Name: "ours", Nanos: 100}, {Name: "plain", Nanos: 200}, {Name: "clever", Nanos: 50}}
	assert.Equal(t, [][]string{
		{"ours", "100 ns", "10.0", "plain", "200 ns", "2.000 x", "2: met"},
		{"", "", "", "clever", "50.0 ns", "0.500 x", ""},
	}, rows(results, 1000, 2))
	assert.Equal(t, "2.01: MISSED", rows(results, 1000, 2.01)[0][6])
	assert.Equal(t, "2: not measured", rows(results[:1], 1000, 2)[0][6])
}

func TestWithEachKindOfPeer(t *testing.T) {
	controls := standin.Require(t)
	violations := controls.Counters().Violations
	for _, c := range []struct {
		command       []string
		want, failure string
	}{
		{[]string{"sh", "-c", `echo '{"banner":"a mock"}'; while read -r _; do echo '{}'; done`}, "PyTorch _foreach_copy_", ""},
		{[]string{"sh", "-c", `echo '{"missing":"no module"}'`}, "not compared: it is not installed for this GPU: no module", ""},
		{[]string{"./no-such-python"}, "5: not measured", ""},
		{[]string{"sh", "-c", "exit 3"}, "cuMemcpyAsync", "exit status 3"},
		{[]string{"sh", "-c", `echo '{}'; read -r _`}, "cuMemcpyAsync", "no reply"},
	} {
		var out strings.Builder
		err := (&comparison{effort: measure.Effort{Rounds: 1}, sides: []int{33}}).run(&out, c.command...)
		if c.failure == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, c.failure)
		}
		assert.Contains(t, out.String(), c.want)
	}
	assert.Equal(t, violations, controls.Counters().Violations)
}
