package hostdev_test

import (
	"math/rand/v2"
	"testing"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/driver/emulated"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/view"
	"github.com/stretchr/testify/require"
)

// Sources on a device that no pitch describes.

func TestSourcesWithNoPitchTakeFewCalls(t *testing.T) {
	const n = 10_007 // a prime, whose root is about 100
	transposed := func(offset int) model.Layout { return model.At(offset, []int{300, 200}, []int{1, 300}) }
	cases := []struct {
		name     string
		dstIn    memory
		dt       dtype.DType
		dst, src model.Layout
		aliased  bool
		most     int64
	}{
		{"a reversal", inDevice, dtype.F32, model.Dense(n), model.At(n-1, []int{n}, []int{-1}), false, 203},
		{"in place", inDevice, dtype.F32, model.Dense(n), model.At(n-1, []int{n}, []int{-1}), true, 203},
		{"of the destination", inDevice, dtype.U8, model.At(2*n, []int{n}, []int{-2}), model.Dense(n), false, 203},
		{"of 4-bit rows", inDevice, dtype.U4, model.Dense(n, 2), model.At(4*n, []int{n, 2}, []int{-4, 1}), false, 203},
		{"a mirrored picture", inDevice, dtype.U8, model.Dense(50, 401, 3), model.At(1200, []int{50, 401, 3}, []int{1203, -3, 1}), false, 43},
		{"a crop turned round", inDevice, dtype.F16, model.Dense(101, 99), model.At(20_000, []int{101, 99}, []int{-128, -1}), false, 43},
		{"a repeated reversal", inDevice, dtype.U8, model.Dense(8, n), model.At(n-1, []int{8, n}, []int{0, -1}), false, 206},
		{"downloaded", inSlice, dtype.U8, model.Dense(70, 2500), model.At(2499, []int{70, 2500}, []int{0, -1}), false, 110},
		{"a shift within a transposed view", inDevice, dtype.F32, transposed(0), transposed(7), true, 2},
		{"sliding windows", inDevice, dtype.F32, model.Dense(n, 3), model.At(0, []int{n, 3}, []int{1, 1}), false, 3},
		{"sliding windows downloaded", inSlice, dtype.F32, model.Dense(n, 5), model.At(0, []int{n, 5}, []int{2, 1}), false, 5},
	}
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		rng := rand.New(rand.NewPCG(9, 10))
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				copying := trial{dstIn: c.dstIn, srcIn: inDevice, to: c.dt, from: c.dt, dst: c.dst, src: c.src, aliased: c.aliased, async: true}
				require.LessOrEqual(t, copying.check(t, r, rng), c.most)
			})
		}
		require.Zero(t, r.Dev.Stats().Live, "a temporary is left")
	})
}

func TestSourcesWithNoPitchBetweenDevices(t *testing.T) {
	const n = 2500
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		far := view.Must(r.Second().NewStream())
		src, dst := holding(t, r, r.Dev, counting(0, n)), uninitF32(r.Second(), n)
		for _, from := range []view.View[float32]{view.Must(src.Step(0, -1)), view.Must(view.Must(src.Index(0, 7)).Broadcast(n))} {
			for _, s := range []*hostdev.Stream{r.S, far} {
				require.NoError(t, hostdev.ZeroAsync(far, dst))
				before := s.Stats().Calls
				require.NoError(t, hostdev.CopyAsync(s, dst, from))
				require.LessOrEqual(t, s.Stats().Calls-before, int64(102))
				requireHolds(t, far, view.Must(elements(r.S, from)), dst)
			}
		}
	})
}

func TestAReversalNeedsNoSpareMemoryUnlessItOverlaps(t *testing.T) {
	const n = 100
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		own := view.Must(r.Dev.NewArena(arena.Options{}))
		src, dst := holding(t, r, own, counting(0, n)), uninitF32(own, n)
		reversed := view.Must(src.Step(0, -1))
		r.Fail(emulated.Allocation, 1, true)
		require.NoError(t, hostdev.Copy(r.S, dst, reversed))
		requireHolds(t, r.S, counting(0, n), view.Must(dst.Step(0, -1)))
		require.ErrorIs(t, hostdev.Copy(r.S, src, reversed), arena.ErrNoMemory)
		requireHolds(t, r.S, counting(0, n), src)
	})
}
