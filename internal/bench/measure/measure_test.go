package measure

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var sink []byte

func TestCasesTakeTurns(t *testing.T) {
	var order strings.Builder
	named := func(name string) Case {
		return Case{name, func(int) error { order.WriteString(name); return nil }}
	}
	results, err := Effort{Rounds: 3}.Compare(named("a"), named("b"), named("c"))
	require.NoError(t, err)
	assert.Equal(t, "aabbcc"+"abc"+"bca"+"cab", order.String())
	assert.Equal(t, "c", results[2].Name)
}

func TestAllocationsAreCounted(t *testing.T) {
	results, err := Effort{Rounds: 9}.Compare(
		Case{"none", Repeat(func() error { return nil })},
		Case{"one", Repeat(func() error { sink = make([]byte, 64); return nil })})
	require.NoError(t, err)
	assert.Zero(t, results[0].Allocs)
	assert.Equal(t, 1.0, results[1].Allocs)
}

func TestFailureNamesTheCase(t *testing.T) {
	broken := errors.New("broken")
	for failAt := 1; failAt <= 3; failAt++ {
		calls := 0
		_, err := Effort{Rounds: 1}.Compare(Case{"peer", Repeat(func() error {
			if calls++; calls == failAt {
				return broken
			}
			return nil
		})})
		assert.EqualError(t, err, "peer: broken")
	}
}

func TestNumbers(t *testing.T) {
	assert.Equal(t, 2.0, Median([]float64{9, 1, 2}))
	assert.Equal(t, 3.0, Median([]float64{9, 1, 2, 4}))
	assert.Equal(t, 4.0, Result{Nanos: 250}.Rate(1000))
	for nanos, want := range map[float64]string{
		0.05: "0.050 ns", 3: "3.00 ns", 28.44: "28.4 ns", 999.4: "999 ns", 999.6: "1.00 µs", 785e3: "785 µs", 2e9: "2.00 s",
	} {
		assert.Equal(t, want, Duration(nanos))
	}
}
