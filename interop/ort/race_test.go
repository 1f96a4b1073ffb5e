//go:build race

package ort_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/internal/testing/childtest"
	"github.com/tensormem/tensormem/interop/ort"
)

func TestTheDetectorSeesARun(t *testing.T) {
	if !childtest.Inside() {
		out, _ := childtest.Process{}.Run(t)
		require.Contains(t, out, "DATA RACE")
		require.Contains(t, out, "ort.(*Binding)")
		return
	}
	b, data := negation(t, ort.Options{}), []float32{1}
	x, done := vector(data...), make(chan struct{})
	go func() {
		data[0] = 2
		close(done)
	}()
	require.NoError(t, run(b, x, vector(0)))
	<-done
}
