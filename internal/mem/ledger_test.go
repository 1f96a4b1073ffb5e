package mem

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/tensormem/tensormem/shape"
	"github.com/stretchr/testify/require"
)

// cut is an access to one tensor, and the bytes that it has.
type cut struct {
	*Access
	bytes map[int]bool
}

func (c cut) meets(other cut) bool {
	for at := range c.bytes {
		if other.bytes[at] {
			return true
		}
	}
	return false
}

// drawCut slices, steps, reverses and picks from a dense tensor of elements of size bytes.
func drawCut(rng *rand.Rand, r *Ref, dims []int, size int, mode Mode) cut {
	var l shape.Layout
	err := l.SetDense(0, dims...)
	for axis, n := range dims {
		if lo := rng.IntN(n); rng.IntN(3) > 0 {
			err = errors.Join(err, l.Slice(axis, lo, lo+1+rng.IntN(n-lo)))
		}
		if rng.IntN(4) == 0 {
			err = errors.Join(err, l.Step(axis, []int{-2, -1, 2, 3}[rng.IntN(4)]))
		}
	}
	if err != nil {
		panic(err)
	}
	var part *Part
	picked := map[int]bool{}
	if rng.IntN(3) == 0 {
		part = &Part{Axis: rng.IntN(len(dims))}
		n, _ := l.Axis(part.Axis)
		for range 1 + rng.IntN(3) {
			part.Indices = append(part.Indices, rng.IntN(n))
			picked[part.Indices[len(part.Indices)-1]] = true
		}
	}
	c := cut{new(Access), map[int]bool{}}
	c.Set(r, &l, 8*size, part, mode)
	for index := range l.Shape().Indices() {
		if at, _ := l.Position(index...); part == nil || picked[index[part.Axis]] {
			for k := range size {
				c.bytes[at*size+k] = true
			}
		}
	}
	return c
}

func drawTensor(rng *rand.Rand) (r *Ref, dims []int, size int) {
	for range 1 + rng.IntN(4) {
		dims = append(dims, 1+rng.IntN(6))
	}
	ref, _ := newRef(1 << 20)
	return &ref, dims, 1 << rng.IntN(3)
}

func TestOverlapIsExactForCutsOfOneTensor(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	apart := 0
	for range 5000 {
		r, dims, size := drawTensor(rng)
		a, b := drawCut(rng, r, dims, size, Read), drawCut(rng, r, dims, size, Read)
		require.Equal(t, a.meets(b), a.Overlaps(b.Access), "%+v\n%+v", a.Access, b.Access)
		if !a.meets(b) && a.Lo < b.Hi && b.Lo < a.Hi {
			apart++
		}
	}
	require.Greater(t, apart, 500, "cuts that interleave")
}

func TestLargeCutsApartAlongAnAxisDoNotOverlap(t *testing.T) {
	r, _ := newRef(1 << 50)
	const rows, columns = 1 << 24, 1<<12 + 1
	everySecond := strided(&r, Read, nil, 0, []int{rows / 2, 100}, []int{2 * columns, 1})
	everyThird := strided(&r, Read, nil, 100, []int{rows / 3, 100}, []int{3 * columns, 1})
	require.False(t, everySecond.Overlaps(everyThird))
	require.True(t, everySecond.Overlaps(strided(&r, Read, nil, 99, []int{rows / 3, 100}, []int{3 * columns, 1})))
}

func TestLongPicksOverlapOnlyIfTheyShareABlock(t *testing.T) {
	r, _ := newRef(1 << 40)
	const layers, blocks, elements = 4, 200_000, 64
	order := rand.New(rand.NewPCG(2, 2)).Perm(blocks)
	pick := func(indices []int) *Access {
		return strided(&r, Read, &Part{1, indices}, 0, []int{layers, blocks, elements}, []int{blocks * elements, elements, 1})
	}
	inLayer2 := func(indices []int) *Access {
		return strided(&r, Read, &Part{0, indices}, 2*blocks*elements, []int{blocks, elements}, []int{elements, 1})
	}
	for _, other := range []func([]int) *Access{pick, inLayer2} {
		require.False(t, pick(order[:blocks/2]).Overlaps(other(order[blocks/2:])))
		require.True(t, pick(order[:blocks/2+1]).Overlaps(other(order[blocks/2:])))
	}
}

func TestConflictsAreTheLatestWorkOnSharedBytes(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	for range 100 {
		r, dims, size := drawTensor(rng)
		streams, queued := [2]*fakeStream{newStream(), newStream()}, [2][]cut{}
		for range 60 {
			c, k := drawCut(rng, r, dims, size, Mode(rng.IntN(3))), rng.IntN(2)
			var want []Fence
			for j, s := range streams {
				for seq := len(queued[j]); seq > int(s.Done.Load()); seq-- {
					if earlier := queued[j][seq-1]; (c.Mode != Read || earlier.Mode != Read) && c.meets(earlier) {
						want = append(want, Fence{&s.Timeline, uint64(seq)})
						break
					}
				}
			}
			got, err := c.Conflicts(nil, nil)
			require.NoError(t, err)
			require.Len(t, got, len(want))
			for _, f := range want {
				require.True(t, f == got[0] || f == got[len(got)-1])
			}
			streams[k].queue(c.Access)
			clear(c.indices) // they are the caller's again
			if queued[k] = append(queued[k], c); rng.IntN(6) == 0 {
				streams[k].finish(uint64(rng.IntN(len(queued[k]) + 1)))
			}
		}
	}
}

// Scanning the list for each would make a Run over thousands of cuts quadratic.
func TestTheIndexesAloneTellCutsApartAlongAnyAxis(t *testing.T) {
	const n = 12
	strides := []int{n * n * n, n * n, n, 1}
	r, _ := newRef(n * strides[0])
	for axis, stride := range strides {
		dims := []int{n - 1, n - 1, n - 1, n - 1}
		dims[axis] = 1
		var h history
		for k := range n {
			cut := strided(&r, Write, nil, k*stride, dims, strides)
			if k > 0 {
				require.Zero(t, h.strided.ceiling(cut), "cut %d along axis %d", k, axis)
			}
			h.add(cut, uint64(k+1), 0)
			require.EqualValues(t, k+1, h.latest(cut, 0))
		}
	}
}

func TestDamageLastsUntilEachByteIsOverwritten(t *testing.T) {
	rng, cause := rand.New(rand.NewPCG(4, 4)), errors.New("failed")
	for range 200 {
		r, dims, size := drawTensor(rng)
		damaged := cut{bytes: map[int]bool{}}
		for range 30 {
			c := drawCut(rng, r, dims, size, Overwrite)
			var err error
			if rng.IntN(4) == 0 {
				err = cause
			}
			r.Overwritten(c.Access, err)
			for at := range c.bytes {
				if delete(damaged.bytes, at); err != nil {
					damaged.bytes[at] = true
				}
			}
			reader := drawCut(rng, r, dims, size, Read)
			_, err = reader.Conflicts(nil, nil)
			require.Equal(t, reader.meets(damaged), errors.Is(err, ErrDamaged) && errors.Is(err, cause))
			require.Equal(t, len(damaged.bytes) == 0, r.Quiet())
		}
	}
}

func TestHugeDamageIsRepairedInPieces(t *testing.T) {
	const size, piece = 16 << 30, 1<<30 + 12345
	r, _ := newRef(size)
	r.Overwritten(dense(&r, 0, size, Overwrite), context.Canceled)
	for lo := 0; lo < size; lo += piece {
		_, err := dense(&r, size-1, size, Read).Conflicts(nil, nil)
		require.ErrorIs(t, err, ErrDamaged)
		require.NotErrorIs(t, err, context.Canceled, "the reader's context has not ended")
		r.Overwritten(dense(&r, lo, min(lo+piece, size), Overwrite), nil)
	}
	require.True(t, r.Quiet())
}

func TestARunningLaunchConflictsWithOtherStreams(t *testing.T) {
	r, _ := newRef(64)
	s, other := newStream(), newStream()
	conflicts := func(lo, hi int, own *fakeStream) []Fence {
		fences, err := dense(&r, lo, hi, Read).Conflicts(&own.Timeline, nil)
		require.NoError(t, err)
		return fences
	}
	other.queue(dense(&r, 32, 64, Read))
	dense(&r, 0, 8, Write).Launching(&s.Timeline, 1)
	require.Equal(t, []Fence{{&s.Timeline, Latest}}, conflicts(7, 9, other))
	require.Empty(t, conflicts(8, 9, other))
	require.Empty(t, conflicts(7, 9, s))
	r.block.Launched(&s.Timeline, 1)
	require.Empty(t, conflicts(7, 9, other))
}

func TestAnAccessLooksOnlyAtTheDamageNearIt(t *testing.T) {
	const n, size = 1000, 8
	r, _ := newRef(n * size)
	piece := func(k int, mode Mode) *Access { return dense(&r, k*size, (k+1)*size, mode) }
	for k := range n {
		r.Overwritten(piece(k*7%n, Overwrite), errors.New("a failed batch"))
	}
	for k := range n {
		first, end := r.block.damage.near(piece(k, Read))
		require.Equal(t, 1, end-first)
		require.ErrorIs(t, r.CheckDamage(piece(k, Read)), ErrDamaged)
		r.Overwritten(piece(k, Overwrite), nil)
		require.NoError(t, r.CheckDamage(dense(&r, 0, (k+1)*size, Read)))
	}
	require.True(t, r.Undamaged())
}
