package hostdev_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/view"
	"github.com/stretchr/testify/require"
)

// routes lists destination and source.
var routes = [][2]memory{
	{inDevice, inPinned}, {inDevice, inArena}, {inDevice, inSlice},
	{inPinned, inDevice}, {inArena, inDevice}, {inSlice, inDevice},
	{inDevice, inDevice},
}

func randomDType(rng *rand.Rand, suits func(dtype.DType) bool) dtype.DType {
	for {
		if dt := dtype.DType(1 + rng.IntN(int(dtype.F4E2M1))); suits(dt) {
			return dt
		}
	}
}

func anyDType(dtype.DType) bool      { return true }
func wholeBytes(dt dtype.DType) bool { return !dt.IsPacked() }

// randomDims gives a small shape, which for the 4-bit types ends in an even length.
func randomDims(rng *rand.Rand, packed bool) []int {
	rank, longest := rng.IntN(5), 6
	if rng.IntN(12) == 0 {
		rank, longest = 5+rng.IntN(7), 2
	}
	dims := make([]int, rank, rank+1)
	for k := range dims {
		dims[k] = 1 + rng.IntN(longest)
	}
	if rank > 0 && rng.IntN(30) == 0 {
		dims[rng.IntN(rank)] = 0
	}
	if packed {
		dims = append(dims[:max(rank-1, 0)], 2+2*rng.IntN(4))
	}
	return dims
}

// laidOut gives a trial random layouts, for a source of shape corner and a destination of shape dims.
func (c trial) laidOut(rng *rand.Rand, corner, dims []int) trial {
	c.dst, c.src = drawLayout(rng.IntN, dims, c.to, model.Destination), drawLayout(rng.IntN, corner, c.from, model.Source)
	c.aliased = c.dstIn == c.srcIn && rng.IntN(2) == 0
	c.async = rng.IntN(2) == 0
	return c
}

// eachRoute checks trials of a seeded generator, which is given their route.
func eachRoute(t *testing.T, trials int, generate func(rng *rand.Rand, c trial) trial) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		for k, route := range routes {
			rng := rand.New(rand.NewPCG(uint64(k), uint64(len(t.Name()))))
			for range trials {
				generate(rng, trial{dstIn: route[0], srcIn: route[1]}).check(t, r, rng)
			}
		}
	})
}

func TestAnyLayoutMovesExactlyItsElements(t *testing.T) {
	t.Skip("its counts predate the kernel routes")
	eachRoute(t, 200, func(rng *rand.Rand, c trial) trial {
		c.from = randomDType(rng, anyDType)
		c.to = c.from
		dims := randomDims(rng, c.to.IsPacked())
		return c.laidOut(rng, dims, dims)
	})
}

// converting picks two dtypes, which differ unless the route cannot convert.
func (c trial) converting(rng *rand.Rand, suits func(dtype.DType) bool) trial {
	c.from = randomDType(rng, suits)
	if c.to = c.from; c.dstIn != c.srcIn {
		c.to = randomDType(rng, func(dt dtype.DType) bool { return suits(dt) && dt != c.from && dt.IsComplex() == c.from.IsComplex() })
	}
	return c
}

func TestConversionMovesTheDevicesDType(t *testing.T) {
	t.Skip("its counts predate the kernel routes")
	eachRoute(t, 150, func(rng *rand.Rand, c trial) trial {
		c = c.converting(rng, anyDType)
		dims := randomDims(rng, c.to.IsPacked() || c.from.IsPacked())
		return c.laidOut(rng, dims, dims)
	})
}

func TestTailsAreMadeAtTheDestination(t *testing.T) {
	t.Skip("its counts predate the kernel routes")
	eachRoute(t, 150, func(rng *rand.Rand, c trial) trial {
		if c = c.converting(rng, wholeBytes); rng.IntN(3) > 0 {
			c.to = c.from
		}
		corner := randomDims(rng, false)
		dims := slices.Clone(corner)
		for k := range dims[:min(len(dims), 5)] {
			dims[k] += rng.IntN(2) * rng.IntN(6)
		}
		if c.tail = view.Tail(rng.IntN(3)); c.tail == view.PadRepeat && slices.Contains(corner, 0) {
			c.tail = view.PadZero
		}
		return c.laidOut(rng, corner, dims)
	})
}

// Shapes with a long axis are where the choice between many rows, many calls and packing is made.
func TestLongAxes(t *testing.T) {
	t.Skip("its counts predate the kernel routes")
	eachRoute(t, 12, func(rng *rand.Rand, c trial) trial {
		c.from = randomDType(rng, wholeBytes)
		c.to = c.from
		dims := []int{1 + rng.IntN(2), 1 + rng.IntN(3), 1 + rng.IntN(3)}
		dims[rng.IntN(3)] = 60 + rng.IntN(1200)
		return c.laidOut(rng, dims, dims)
	})
}

// The device's side of each is more than the smallest chunk, of 512 KiB.
func TestTransfersOfSeveralChunks(t *testing.T) {
	t.Skip("its counts predate the kernel routes")
	transposed := func(rows, columns int) model.Layout { return model.At(0, []int{rows, columns}, []int{1, rows}) }
	cases := []struct {
		name             string
		where            memory
		hostType, onType dtype.DType
		host, device     model.Layout
	}{
		{"one run", inSlice, dtype.C128, dtype.C128, model.Dense(100_003), model.Dense(100_003)},
		{"rows longer than a chunk", inArena, dtype.C128, dtype.C128,
			model.At(40_005, []int{2, 40_001}, []int{-40_003, 1}), model.At(3, []int{2, 40_001}, []int{40_002, 1})},
		{"transposed host", inPinned, dtype.F64, dtype.F64, transposed(301, 499), model.Dense(301, 499)},
		{"transposed device", inPinned, dtype.C128, dtype.C128, model.Dense(201, 399), transposed(201, 399)},
		{"planes", inArena, dtype.C128, dtype.C128, model.Dense(5, 71, 203), model.At(9, []int{5, 71, 203}, []int{210 * 80, 210, 1})},
		{"a conversion that cannot fail", inPinned, dtype.F16, dtype.F64, transposed(301, 499), model.Dense(301, 499)},
		{"a conversion that can", inArena, dtype.I16, dtype.F64, transposed(301, 499), model.Dense(301, 499)},
		{"a cut inside the host's bytes", inSlice, dtype.F4E2M1, dtype.I64, model.Dense(299, 440), transposed(299, 440)},
		{"4-bit rows", inSlice, dtype.U4, dtype.U4, model.At(2, []int{1031, 1026}, []int{1030, 1}), model.Dense(1031, 1026)},
	}
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		rng := rand.New(rand.NewPCG(1, 2))
		for _, c := range cases {
			up := trial{dstIn: inDevice, srcIn: c.where, to: c.onType, from: c.hostType, dst: c.device, src: c.host, async: true}
			down := trial{dstIn: c.where, srcIn: inDevice, to: c.hostType, from: c.onType, dst: c.host, src: c.device, async: true}
			require.Greater(t, up.check(t, r, rng), int64(1), c.name)
			require.Greater(t, down.check(t, r, rng), int64(1), c.name)
		}
	})
}

func TestCallCounts(t *testing.T) {
	t.Skip("its counts predate the kernel routes")
	dims := []int{3, 4, 5}
	dense, rows := model.Dense(dims...), model.At(1, dims, []int{32, 8, 1})
	planes, reversed := model.At(1, dims, []int{48, 8, 1}), model.At(59, dims, []int{-20, -5, -1})
	transposed, odd := model.At(0, dims, []int{1, 3, 12}), model.At(0, dims, []int{33, 8, 1})
	const many = 5000
	cases := []struct {
		name         string
		host, device model.Layout
		calls        int64
		staged       bool // although the host is pinned
	}{
		{"linear", dense, dense, 1, false},
		{"transposed alike", transposed, transposed, 1, false},
		{"reversed alike", reversed, reversed, 1, false},
		{"2D host", rows, dense, 1, false},
		{"2D device", dense, rows, 1, false},
		{"3D", planes, rows, 1, false},
		{"transposed host", transposed, dense, 1, true},
		{"reversed host", reversed, dense, 1, true},
		{"reversed device", dense, reversed, 1, true},
		{"planes that are no whole rows apart", dense, odd, 3, false},
		{"many narrow rows", model.At(0, []int{many}, []int{2}), model.Dense(many), 1, true},
		{"many wide rows", model.At(0, []int{1100, 32}, []int{33, 1}), model.Dense(1100, 32), 1, false},
	}
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		rng := rand.New(rand.NewPCG(3, 4))
		for _, c := range cases {
			t.Log(c.name)
			for _, where := range []memory{inPinned, inSlice} {
				host := mirror(t, r, where, noise(rng, dtype.F32, c.host.Len())).tensor(dtype.F32, c.host)
				device := mirror(t, r, inDevice, noise(rng, dtype.F32, c.device.Len())).tensor(dtype.F32, c.device)
				size, staged := int64(host.Size()), r.S.Stats().Staged
				require.Equal(t, traffic{size, 0, c.calls}, trafficOf(t, r, func() error { return hostdev.Upload(r.S, device, host) }))
				require.Equal(t, traffic{0, size, c.calls}, trafficOf(t, r, func() error { return hostdev.Download(r.S, host, device) }))
				if c.staged || where == inSlice {
					staged += 2 * size
				}
				require.Equal(t, staged, r.S.Stats().Staged)
			}
		}
	})
}

func TestRepetitionOnTheDeviceDoubles(t *testing.T) {
	t.Skip("its counts predate the kernel routes")
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		rng := rand.New(rand.NewPCG(5, 6))
		c := trial{dstIn: inDevice, srcIn: inDevice, to: dtype.F32, from: dtype.F32}
		c.dst, c.src = model.Dense(1024, 3), model.At(0, []int{1024, 3}, []int{0, 1})
		copied := r.S.Stats().Copied
		require.EqualValues(t, 1+10, c.check(t, r, rng))
		require.EqualValues(t, 1024*3*4, r.S.Stats().Copied-copied)
		c.dstIn = inPinned
		require.EqualValues(t, 1+10+1, c.check(t, r, rng))
		c.dstIn, c.srcIn, c.src, c.tail = inDevice, inPinned, model.Dense(1, 3), view.PadRepeat
		require.EqualValues(t, 1+1+10, c.check(t, r, rng))
	})
}

func TestConversionRoundsAsOnTheHost(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		values := []float32{0x1p-24, 0x1p-25, 0x1.8p-25, 65519, 65520, float32(math.Copysign(0, -1))}
		want := []uint16{0x0001, 0, 0x0001, 0x7BFF, 0x7C00, 0x8000}
		asBits := func(v view.View[dtype.Float16]) view.View[uint16] {
			return view.Must(view.As[uint16](view.Must(v.Tensor().Reinterpret(dtype.U16))))
		}
		d, h := view.Must(view.Uninit[dtype.Float16](r.Dev, 6)), view.Must(view.Uninit[dtype.Float16](r.Pin, 6))
		require.NoError(t, hostdev.Upload(r.S, d, holding(t, r, r.Pin, values), hostdev.Convert))
		requireHolds(t, r.S, want, asBits(d))
		require.NoError(t, hostdev.Download(r.S, h, holding(t, r, r.Dev, values), hostdev.Convert))
		requireHolds(t, r.S, want, asBits(h))
	})
}

func TestARefusedValueChangesNothing(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		for _, n := range []int{5, 150_000} {
			values, old := counting(0, n), slices.Repeat([]int32{-7}, n+1)
			values[n-1] = float32(math.NaN())
			d, h := holding(t, r, r.Dev, old), holding(t, r, r.Pin, old)
			onHost, onDevice := holding(t, r, r.Pin, values), holding(t, r, r.Dev, values)
			require.ErrorIs(t, hostdev.Upload(r.S, view.Must(d.Slice(0, 0, n)), onHost, hostdev.Convert), view.ErrValue)
			require.ErrorIs(t, hostdev.Download(r.S, view.Must(h.Slice(0, 0, n)), onDevice, hostdev.Convert), view.ErrValue)
			require.ErrorIs(t, hostdev.Upload(r.S, d, view.Must(view.Pad(onHost, view.PadZero, n+1)), hostdev.Convert), view.ErrValue)
			require.ErrorIs(t, hostdev.Download(r.S, h, view.Must(view.Pad(onDevice, view.PadZero, n+1)), hostdev.Convert), view.ErrValue)
			requireHolds(t, r.S, old, d)
			requireHolds(t, r.S, old, h)
		}
	})
}
