package driver_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/stretchr/testify/require"
)

func TestEachCodeMatchesOnlyItsClass(t *testing.T) {
	classes := map[error][]int32{
		driver.ErrNoDevice:    {34, 46, 100, 101, 802, 803, 804, 805, 806, 807, 808, 809},
		driver.ErrOutOfMemory: {2},
		driver.ErrUnsupported: {36, 801},
		driver.ErrRegistered:  {712},
		driver.ErrLost:        {214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911},
	}
	for code := range int32(1001) {
		err := fmt.Errorf("wrapped: %w", &driver.Error{Call: "cuX", Code: code})
		for class, codes := range classes {
			require.Equal(t, slices.Contains(codes, code), errors.Is(err, class), "%d, %v", code, class)
		}
		require.Equal(t, slices.Contains(classes[driver.ErrLost], code), driver.Sticky(err), code)
	}
	require.False(t, driver.Sticky(nil))
}

func TestMessages(t *testing.T) {
	require.EqualError(t, &driver.Error{Call: "cuInit", Code: 100}, "cuInit: CUDA_ERROR_NO_DEVICE (100): the driver sees no GPU")
	require.EqualError(t, &driver.Error{Call: "cuInit", Code: 12345}, "cuInit: CUDA error 12345")
	require.ErrorContains(t, &driver.Error{Call: "cuEventQuery", Code: 719}, "until the process restarts")
	require.EqualError(t, driver.Refuse("cuX", 1, "100% wrong"), "cuX: CUDA_ERROR_INVALID_VALUE (1): an argument was refused: 100% wrong")
}
