package hostdev_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/view"
	"github.com/stretchr/testify/require"
)

// Buffers whose every byte is compared with a model's.

// drawLayout draws a layout that suits a dtype, with model.Destination or model.Source. One in five is dense.
func drawLayout(p model.Pick, dims []int, dt dtype.DType, draw func(model.Pick, []int) model.Layout) model.Layout {
	switch {
	case p.Rarely(5):
		return model.Dense(dims...)
	case dt.IsPacked():
		return model.Packed(p, dims, draw)
	}
	return draw(p, dims)
}

// memory is a kind of place for a buffer.
type memory string

const (
	inSlice  memory = "slice"
	inArena  memory = "arena"
	inPinned memory = "pinned"
	inDevice memory = "device"
)

// mirrored is a buffer, and what it ought to hold.
type mirrored struct {
	whole view.View[uint8]
	want  []byte
}

func mirror(t *testing.T, r *devtest.Rig, where memory, content []byte) mirrored {
	if where == inSlice {
		return mirrored{view.Must(view.Of(slices.Clone(content), -1)), content}
	}
	a := map[memory]view.Allocator{inArena: r.Host, inPinned: r.Pin, inDevice: r.Dev}[where]
	return mirrored{holding(t, r, a, content), content}
}

func (m mirrored) tensor(dt dtype.DType, p model.Layout) view.Tensor {
	return view.Must(p.Over(m.whole.Tensor().Buffer(), dt))
}

// skewed is tensor for elements that start skew bytes into the buffer, and so may be misaligned.
func (m mirrored) skewed(dt dtype.DType, p model.Layout, skew int) view.Tensor {
	if skew == 0 {
		return m.tensor(dt, p)
	}
	run := view.Must(view.Must(m.whole.Slice(0, skew, skew+(p.Len()+1)*dt.Bits()/8)).Tensor().Reinterpret(dt))
	p.Offset += run.Offset()
	return view.Must(p.Over(run.Buffer(), dt))
}

func (m mirrored) verify(t *testing.T, r *devtest.Rig, what string) {
	t.Helper()
	content, err := elements(r.S, m.whole)
	require.NoError(t, err, what)
	if bytes.Equal(content, m.want) {
		return
	}
	for k := range content {
		require.Equal(t, m.want[k], content[k], "byte %d of %d: %s", k, len(content), what)
	}
}

// noise returns random bytes for the elements before end and a few after, which are the canaries.
func noise(rng *rand.Rand, dt dtype.DType, end int) []byte {
	size, _ := dt.Size(end + rng.IntN(3))
	return model.Noise(rng.Uint64(), size)
}

func copyElement(bits int, dst []byte, to int, src []byte, from int) {
	if bits == 4 {
		nibble, shift := src[from/2]>>(from%2*4)&15, to%2*4
		dst[to/2] = dst[to/2]&^(15<<shift) | nibble<<shift
		return
	}
	size := bits / 8
	copy(dst[to*size:][:size], src[from*size:])
}
