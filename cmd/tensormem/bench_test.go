package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBenchJSON(t *testing.T) {
	got := call("bench", "-device=emulated", "-json", "-max-size=20000", "-time=0")
	require.Zero(t, got.status, got.stderr)
	var r benchReport
	require.NoError(t, json.Unmarshal([]byte(got.stdout), &r))
	assert.True(t, r.Emulated)
	assert.Equal(t, notAGPU, r.Note)
	assert.Contains(t, got.stderr, "[3/10] 20 KiB, dense\n")

	type way struct {
		memory, direction string
		bytes, row        int
	}
	staged := map[way]bool{}
	for _, s := range r.Results {
		staged[way{s.Memory, s.Direction, s.Bytes, s.RowBytes}] = s.Staged
		assert.InEpsilon(t, s.Bytes, s.GBPerSecond*s.Nanoseconds, 1e-9)
	}
	assert.Len(t, staged, 10*samplesPerShape)
	assert.Subset(t, staged, map[way]bool{
		{"pinned", "upload", 4096, 0}: false, {"pageable", "download", 20000, 0}: true, {"pinned", "download", 8192, 4096}: false,
	})
}

func TestBenchTable(t *testing.T) {
	r := benchReport{Note: notAGPU, Results: []sample{
		{"upload", "pinned", 4096, 64, false, 2000, 2.048}, {"download", "pinned", 4096, 64, false, 1000, 4.096},
		{"upload", "pageable", 4096, 64, true, 4096, 1}, {"download", "pageable", 4096, 64, true, 8192, 0.5},
	}}
	var out strings.Builder
	require.NoError(t, r.print(&out))
	assert.Contains(t, out.String(), notAGPU)
	assert.Contains(t, strings.Join(strings.Fields(out.String()), " "),
		"Size Host rows pinned upload pinned download pageable upload pageable download "+
			"4.0 KiB 64 B 2.05 2.00 µs 4.10 1.00 µs 1.00* 4.10 µs 0.50* 8.19 µs")
}
