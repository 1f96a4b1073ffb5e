package view_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/view"
)

func TestHoldForOneCallDoesNotAllocate(t *testing.T) {
	a := view.Must(arena.New(arena.Options{}))
	defer a.Close()
	x := view.Must(view.New[float32](a, 16)).Tensor()
	require.Zero(t, testing.AllocsPerRun(100, func() {
		release, err := x.Hold()
		if err != nil {
			t.Fatal(err)
		}
		defer release()
	}))

	first, second := view.Must(x.Hold()), view.Must(x.Hold())
	require.NoError(t, x.Free())
	first()
	first()
	require.Positive(t, a.Stats().Waiting, "releasing twice must not end the other hold")
	second()
	require.Zero(t, a.Stats().Waiting)
}
