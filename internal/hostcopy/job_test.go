//go:build unix

package hostcopy

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/plan"
	"github.com/tensormem/tensormem/internal/race"
)

// sources returns plans of 64 Ki elements, within 256 Ki, that between them take every method.
func sources() []*plan.Plan {
	return []*plan.Plan{
		dense(1 << 16),
		toDense([]int{1 << 16}, []int{0}),
		toDense([]int{1 << 16}, []int{2}),
		toDense([]int{1 << 16}, []int{-1}),
		toDense([]int{256, 256}, []int{1, 256}),
		toDense([]int{256, 256}, []int{1000, 1}),
		toDense([]int{1 << 14, 4}, []int{1, 1 << 14}),
		toDense([]int{4, 1 << 14}, []int{1, 4}),
		toDense([]int{1 << 14, 4}, []int{9, 2}),
	}
}

func TestTruncatedFileIsAnError(t *testing.T) {
	const size = 1 << 20
	file, err := os.Create(filepath.Join(t.TempDir(), "weights"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, file.Truncate(size))
	gone, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(gone)) })
	require.NoError(t, file.Truncate(0))

	bad, good, r := &gone[0], &make([]byte, size)[0], rand.New(rand.NewPCG(1, 2))
	for _, p := range sources() {
		for _, j := range []job{
			{op: copying, dst: good, src: bad, dstBits: 32, srcBits: 32},
			{op: copying, dst: bad, src: good, dstBits: 32, srcBits: 32},
			convertJob(good, dtype.F16, bad, dtype.F32),
			convertJob(bad, dtype.F32, good, dtype.U8),
			convertJob(bad, dtype.I4, good, dtype.I8),
		} {
			eachWay(r, j, p, func() {}, func(_ mover, err error) { require.ErrorIs(t, err, ErrFault) })
		}
		require.ErrorIs(t, Check(dtype.I8, pointer(bad), dtype.F32, p), ErrFault)
	}
	require.ErrorIs(t, Copy(pointer(good), pointer(bad), dense(3), 4), ErrFault)
	require.False(t, debug.SetPanicOnFault(false), "the goroutine's setting is restored")
}

func TestOtherPanicsGoOn(t *testing.T) {
	require.PanicsWithValue(t, "bug", func() {
		var err error
		defer catch(false, &err)
		panic("bug")
	})
	require.Panics(t, func() { _ = Copy(nil, nil, &plan.Plan{Rank: plan.MaxRank + 1}, 1) })
}

func TestSmallRuns(t *testing.T) {
	src := []byte("..0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789")
	for size := 1; size <= 16; size *= 2 {
		for stride, want := range [][]byte{slices.Repeat(src[size:2*size], 3), src[size : 4*size]} {
			dst, p := make([]byte, 6*size), toDense([]int{3}, []int{stride})
			p.Dst, p.Src = 2, 1
			require.NoError(t, Copy(pointer(&dst[0]), pointer(&src[0]), p, size))
			require.Equal(t, slices.Concat(make([]byte, 2*size), want, make([]byte, size)), dst)
		}
	}
}

func TestNoAllocation(t *testing.T) {
	dst, src := &make([]byte, 1<<20)[0], &make([]byte, 1<<20)[0]
	for _, whole := range append(sources(), dense(5)) {
		var err error
		run := func(e error) {
			if e != nil {
				err = e
			}
		}
		require.Zero(t, testing.AllocsPerRun(seeds(10), func() {
			p := *whole
			run(Copy(pointer(dst), pointer(src), &p, 4))
			run(Check(dtype.U8, pointer(src), dtype.BF16, &p))
			run(Convert(pointer(dst), dtype.F16, pointer(src), dtype.I32, &p))
			run(Convert(pointer(dst), dtype.F4E2M1, pointer(src), dtype.I4, &p))
			if j := convertJob(dst, dtype.F16, src, dtype.F32); !race.Enabled {
				j.mover = mover{level: best, stream: true}
				run(j.runTeam(&p, 3))
			}
		}), "%v", whole.Axes[:whole.Rank])
		require.NoError(t, err)
	}
}

func TestThreadLimit(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	defer SetThreads(SetThreads(0))
	for limit, want := range map[int]int{-1: 3, 0: 3, 1: 0, 2: 1, 100: 3} {
		SetThreads(limit)
		got := hire(10)
		require.Equal(t, want, got, "limit %d", limit)
		require.Zero(t, hire(10), "callers share the limit")
		helpers.Add(int64(-got))
		require.Equal(t, max(limit, 0), SetThreads(0))
	}
}

func TestConcurrentLargeCopies(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	const rows, cols = 1000, 777
	src, want := make([]uint32, rows*cols), make([]uint32, rows*cols)
	for i := range src {
		src[i], want[i%rows*cols+i/rows] = uint32(i), uint32(i)
	}
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			dst := make([]uint32, len(src))
			assert.NoError(t, Copy(pointer(&dst[0]), pointer(&src[0]), toDense([]int{rows, cols}, []int{1, rows}), 4))
			assert.True(t, slices.Equal(want, dst))
		})
	}
	callers.Wait()
	require.Zero(t, helpers.Load())
}
