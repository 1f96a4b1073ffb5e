package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/internal/testing/standin"
)

// The stand-in checks the launch and does the arithmetic in C. It does not run the PTX.
func TestRun(t *testing.T) {
	controls, err := standin.Linked()
	require.NoError(t, err, "`make interop-cu` runs these tests against the stand-in driver")
	for _, n := range []int{1, 256, 257, 100_003} {
		var out strings.Builder
		require.NoError(t, run(&out, n))
		require.Equal(t, fmt.Sprintf("saxpy on Stand-in GPU 0: all %d results are right\n", n), out.String())
	}
	require.Zero(t, controls.Counters().Violations)
	require.Zero(t, controls.Retains())
}
