package ort_test

import (
	"bytes"
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
	onnx "github.com/yalue/onnxruntime_go"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/childtest"
	"github.com/tensormem/tensormem/interop/ort"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

func TestWarmRunsFromAScopeDoNotAllocate(t *testing.T) {
	b, scope := negation(t, ort.Options{}), arena.NewScope(newArena(t))
	defer scope.Close()
	request := float32(0)
	require.Zero(t, testing.AllocsPerRun(20, func() {
		for n := 1; n <= 16; n++ {
			request++
			x, y := view.Must(view.Uninit[float32](scope, n, 3)), view.Must(view.Uninit[float32](scope, n, 3))
			x.Set(request, n-1, 2)
			if err := run(b, x, y); err != nil || y.At(n-1, 2) != -request || scope.Reset() != nil {
				t.Fatal(err, x, y)
			}
		}
	}))
	require.Equal(t, ort.Stats{Hits: 20 * 32, Misses: 32, Cached: 32}, b.Stats())
}

func TestCacheEvictsTheLeastRecentlyUsed(t *testing.T) {
	a, b := newArena(t), negation(t, ort.Options{CacheSize: 4})
	x, y := view.Must(view.New[float32](a, 50)), view.Must(view.New[float32](a, 50))
	for n := 2; n <= 50; n++ {
		for _, n := range []int{1, n} {
			require.NoError(t, run(b, view.Must(x.Window(0, n)), view.Must(y.Window(0, n))))
		}
	}
	require.Equal(t, ort.Stats{Hits: 2 * 48, Misses: 2 * 50, Cached: 4}, b.Stats())
}

func TestCacheNeverRunsOnOldMemory(t *testing.T) {
	a, b := newArena(t), negation(t, ort.Options{})
	x, old := vector(1, 2), view.Must(view.New[float32](a, 2))
	at := view.Must(old.Tensor().Address())
	require.NoError(t, run(b, x, old))
	require.NoError(t, old.Free())

	heir, y := view.Must(view.New[float32](a, 2)), view.Must(view.New[float32](a, 2))
	require.Equal(t, at, view.Must(heir.Tensor().Address()))
	require.ErrorIs(t, run(b, x, old), view.ErrFreed)
	require.NoError(t, run(b, x, y))
	require.Equal(t, []float32{-1, -2}, values(y))
	require.Equal(t, []float32{0, 0}, values(heir))
}

func TestCacheKeepsNoMemory(t *testing.T) {
	a, b := newArena(t), negation(t, ort.Options{})
	collected := func() weak.Pointer[float32] {
		data := make([]float32, 1024)
		y := view.Must(view.New[float32](a, 1024))
		require.NoError(t, run(b, vector(data...), y))
		require.NoError(t, y.Free())
		return weak.Make(&data[0])
	}()
	require.NoError(t, a.Trim())
	runtime.GC()
	require.Zero(t, a.Stats().Reserved)
	require.Nil(t, collected.Value())
	require.Equal(t, 2, b.Stats().Cached)
}

func TestRunWaitsForTransfersAndHoldsMemory(t *testing.T) {
	dev := view.Must(hostdev.OpenEmulated())
	defer dev.Close()
	s, pin := view.Must(dev.NewStream()), view.Must(pinned.New(dev, arena.Options{}))
	a := newArena(t)
	b := bind(t, newSession(t, input("a", onnxF32), input("b", onnxF32), output(onnxF32), node("Add", "y", []string{"a", "b"})),
		ort.Options{}, "a", "b")

	first, second, y := view.Must(view.New[float32](a, 2)), view.Must(view.New[float32](pin, 2)), view.Must(view.New[float32](pin, 2))
	source, sink := view.Must(view.New[float32](dev, 2)), view.Must(view.New[float32](dev, 2))
	require.NoError(t, first.Fill(10))
	require.NoError(t, y.Fill(7))
	require.NoError(t, hostdev.Upload(s, source, vector(1, 2)))
	resume := dev.Emulator().Hold(s)
	defer resume()
	require.NoError(t, hostdev.DownloadAsync(s, second, source))
	require.NoError(t, hostdev.UploadAsync(s, sink, y))

	done := make(chan error, 1)
	go func() { done <- b.Run([]view.Tensor{first.Tensor(), second.Tensor()}, []view.Tensor{y.Tensor()}) }()
	for !waitsInRun() {
		require.Empty(t, done, "the run did not wait")
		runtime.Gosched()
	}
	require.NoError(t, first.Free())
	require.NoError(t, view.Must(view.New[float32](a, 2)).Fill(-1000))
	resume()
	require.NoError(t, <-done)
	require.Equal(t, []float32{11, 12}, values(y))

	sent := vector(0, 0)
	require.NoError(t, hostdev.Download(s, sent, sink))
	require.Equal(t, []float32{7, 7}, values(sent))
}

func TestResultOutlivesTheEnvironment(t *testing.T) {
	childtest.Process{}.Do(t, func() {
		outputs := []ort.Value{ort.Result(view.Host)}
		t.Run("session", func(t *testing.T) {
			require.NoError(t, negation(t, ort.Options{}).RunContext(t.Context(), []ort.Value{ort.Tensor(vector(1, 2))}, outputs))
		})
		require.NoError(t, onnx.DestroyEnvironment())
		require.Equal(t, []float32{-1, -2}, floats(outputs[0].Tensor()))
		require.NoError(t, outputs[0].Free())

		require.NoError(t, onnx.InitializeEnvironment())
		y := vector(0)
		require.NoError(t, run(negation(t, ort.Options{}), vector(3), y))
		require.Equal(t, []float32{-3}, values(y))
	})
}

// waitsInRun reports whether a goroutine is blocked in the wait for a tensor.
func waitsInRun() bool {
	stacks := make([]byte, 1<<20)
	for stack := range bytes.SplitSeq(stacks[:runtime.Stack(stacks, true)], []byte("\n\n")) {
		state, _, _ := bytes.Cut(stack, []byte("\n"))
		if bytes.Contains(stack, []byte("view.Tensor.Wait")) && !bytes.Contains(state, []byte("[runn")) {
			return true
		}
	}
	return false
}

// someoneIsIn reports whether a function is on any goroutine's stack.
func someoneIsIn(function string) bool {
	stacks := make([]byte, 1<<20)
	return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte(function))
}
