package main

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/internal/race"
	"github.com/tensormem/tensormem/internal/testing/devtest"
)

func TestServesOnEveryDevice(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		var out strings.Builder
		require.NoError(t, demonstrate(&out, r.Dev), out.String())
		require.Contains(t, out.String(), "verified 100 requests of 32 inputs and 4 outputs")
		if r.Dev.Info().BatchCopies {
			require.Contains(t, out.String(), "driver copy calls per request: 6,")
		}
		if !race.Enabled {
			require.Contains(t, out.String(), "heap allocations per warm request: 0 ")
		}
	})
}

func TestPrefersCUDA(t *testing.T) {
	devtest.On(t, devtest.Standin, func(t *testing.T, r *devtest.Rig) {
		var out strings.Builder
		require.NoError(t, run(&out))
		require.Contains(t, out.String(), "device: CUDA, "+r.Dev.Info().Name)
	})
}

func TestRefusesWarmAllocations(t *testing.T) {
	if race.Enabled {
		t.Skip("race builds only report allocations")
	}
	require.Error(t, checkAllocations(io.Discard, slices.Repeat([]uint64{1}, requests)))
}
