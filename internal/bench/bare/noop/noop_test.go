package noop

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/internal/bench/measure"
)

func TestMeasure(t *testing.T) {
	cost, err := Measure(measure.Effort{Rounds: 1}, 2)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	require.NoError(t, err)
	assert.Equal(t, "UploadAsync", cost.Upload.Name)
	assert.Equal(t, "bare driver calls", cost.Bare.Name)
}

func TestRatioLeavesTheDriverOut(t *testing.T) {
	cost := Cost{Upload: measure.Result{Nanos: 1000}, Bare: measure.Result{Nanos: 400}}
	assert.Equal(t, 600.0, cost.Own())
	assert.Equal(t, 1.5, cost.Ratio())
}

// An iteration is one round of the comparison, so that the two take turns however long the benchmark runs.
func BenchmarkQueueUpload(b *testing.B) {
	for _, tensors := range []int{1, 32} {
		b.Run(fmt.Sprintf("tensors=%d", tensors), func(b *testing.B) {
			cost, err := Measure(measure.Effort{Rounds: b.N, Turn: 2 * time.Millisecond}, tensors)
			require.NoError(b, err)
			b.ReportMetric(cost.Upload.Nanos, "ns/op")
			b.ReportMetric(cost.Bare.Nanos, "bare-ns/op")
			b.ReportMetric(cost.Own(), "own-ns/op")
			b.ReportMetric(cost.Ratio(), "own/bare")
			b.ReportMetric(cost.Upload.Allocs, "allocs/op")
		})
	}
}
