package ort_test

import (
	"context"
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/interop/ort"
	"github.com/tensormem/tensormem/view"
)

// counting binds a model that loops x times, and so runs for as long as a test likes.
func counting(t *testing.T) func(ctx context.Context, turns int64) (float32, error) {
	scalar := func(name string, element uint64) []byte {
		return message(11, text(1, name), message(2, message(1, number(1, element), message(2))))
	}
	body := message(6, text(2, "body"), scalar("i", onnxI64), scalar("on", onnxBool), input("sum", onnxF32),
		namedOutput("still", onnxBool), namedOutput("next", onnxF32),
		node("Identity", "still", []string{"on"}), node("Add", "next", []string{"sum", "one"}))
	session := newSession(t, input("x", onnxI64), output(onnxF32), initializer("zero", 0), initializer("one", 1),
		node("Loop", "y", []string{"x", "", "zero"}, message(5, text(1, "body"), body, number(20, 5))))
	b := bind(t, session, ort.Options{}, "x")
	return func(ctx context.Context, turns int64) (float32, error) {
		x, y := view.Must(view.Of([]int64{turns})), vector(0)
		err := b.RunContext(ctx, []ort.Value{ort.Tensor(x)}, []ort.Value{ort.Tensor(y)})
		return y.At(0), err
	}
}

func TestCancelStopsTheRuntime(t *testing.T) {
	count := counting(t)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() {
		_, err := count(ctx, math.MaxInt64)
		done <- err
	}()
	for !someoneIsIn("capi.Session.Run") {
		require.Empty(t, done)
		runtime.Gosched()
	}

	behind, giveUp := context.WithCancel(t.Context())
	go giveUp()
	_, err := count(behind, 1)
	require.ErrorIs(t, err, context.Canceled, "the wait for the binding")

	cancel()
	err = <-done
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, view.ErrPartial)

	sum, err := count(ctx, 3)
	require.ErrorIs(t, err, context.Canceled)
	require.Zero(t, sum, "a context that has ended runs nothing")
	require.EqualValues(t, 3, view.Must(count(t.Context(), 3)))
}

func TestCancelDoesNotReachTheNextRun(t *testing.T) {
	count := counting(t)
	for turns := range int64(200) {
		ctx, cancel := context.WithCancel(t.Context())
		go cancel()
		if sum, err := count(ctx, turns+1); err == nil {
			require.EqualValues(t, turns+1, sum)
		} else {
			require.ErrorIs(t, err, context.Canceled)
		}
		require.EqualValues(t, 2, view.Must(count(context.Background(), 2)))
	}
}
