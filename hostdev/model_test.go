package hostdev_test

import (
	"bytes"
	"fmt"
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

// The model of a transfer: a layout is a list of positions, and a copy is a loop over two lists.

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

// smallIntegers returns 0, 1, 2 and 3, which every dtype but bool and E8M0 holds exactly.
func smallIntegers(dt dtype.DType) []byte {
	size, _ := dt.Size(4)
	encoded := make([]byte, size)
	dst := mirrored{whole: view.Must(view.Of(encoded, -1))}.tensor(dt, model.Dense(4))
	src := view.Must(view.Of([]uint8{0, 1, 2, 3}, 4)).Tensor()
	if dt.IsComplex() {
		src = view.Must(view.Of([]complex64{0, 1, 2, 3}, 4)).Tensor()
	}
	if err := view.Convert(dst, src); err != nil {
		panic(err)
	}
	return encoded
}

// trial is one transfer. A source with fewer elements than the destination is padded.
type trial struct {
	dstIn, srcIn memory
	to, from     dtype.DType
	dst, src     model.Layout
	tail         view.Tail
	aliased      bool // both sides are in one buffer
	async        bool
}

func (c trial) start(s *hostdev.Stream, dst view.Tensor, src view.Padded) error {
	var options []hostdev.Option
	if c.to != c.from {
		options = append(options, hostdev.Convert)
	}
	switch upload, download := c.srcIn != inDevice, c.dstIn != inDevice; {
	case upload && c.async:
		return hostdev.UploadAsync(s, dst, src, options...)
	case upload:
		return hostdev.Upload(s, dst, src, options...)
	case download && c.async:
		return hostdev.DownloadAsync(s, dst, src, options...)
	case download:
		return hostdev.Download(s, dst, src, options...)
	case c.async:
		return hostdev.CopyAsync(s, dst, src)
	}
	return hostdev.Copy(s, dst, src)
}

// contents returns the source's bytes, and at the same positions the elements as they should arrive.
func (c trial) contents(rng *rand.Rand, end int) (source, arriving []byte) {
	source = noise(rng, c.from, end)
	if c.to == c.from {
		return source, slices.Clone(source)
	}
	arriving = noise(rng, c.to, end)
	before, after, values := smallIntegers(c.from), smallIntegers(c.to), 4
	least := 0
	if c.from == dtype.F8E8M0 || c.to == dtype.F8E8M0 {
		least, values = 1, 3
	}
	if c.from == dtype.Bool {
		values = 2
	}
	for _, at := range c.src.List().At { // the gaps keep noise, which would not convert
		value := least + rng.IntN(values-least)
		copyElement(c.from.Bits(), source, at, before, value)
		copyElement(c.to.Bits(), arriving, at, after, value)
	}
	return source, arriving
}

func (c trial) apply(want, arriving []byte) {
	bits, zeros := c.to.Bits(), make([]byte, 16)
	targets, sources := c.dst.List().At, c.src.List().At
	switch {
	case slices.Equal(c.dst.Dims, c.src.Dims):
	case c.tail == view.PadRepeat:
		sources = c.src.List().Resize(c.dst.Dims).At
	default:
		if c.tail == view.PadZero {
			for _, at := range targets {
				copyElement(bits, want, at, zeros, 0)
			}
		}
		targets = c.dst.List().Resize(c.src.Dims).At
	}
	for k, at := range targets {
		copyElement(bits, want, at, arriving, sources[k])
	}
}

// check makes the transfer, compares every byte of both buffers and the traffic with the model, and returns the calls made.
func (c trial) check(t *testing.T, r *devtest.Rig, rng *rand.Rand) (calls int64) {
	t.Helper()
	what, end := fmt.Sprintf("%s from %s: %+v", c.to, c.from, c), c.src.Len()
	if c.aliased {
		end = max(end, c.dst.Len())
	}
	source, arriving := c.contents(rng, end)
	src := mirror(t, r, c.srcIn, source)
	dst := src
	if !c.aliased {
		dst = mirror(t, r, c.dstIn, noise(rng, c.to, c.dst.Len()))
	}
	c.apply(dst.want, arriving)

	from := src.tensor(c.from, c.src)
	padded := view.Must(view.Pad(from, c.tail, c.dst.Dims...))
	var moved, want traffic
	moved.up, moved.down, calls = r.Moved(func() { require.NoError(t, c.start(r.S, dst.tensor(c.to, c.dst), padded), what) })
	if size, _ := c.to.Size(from.Len()); c.srcIn != inDevice {
		want.up = int64(size)
	} else if c.dstIn != inDevice {
		want.down = int64(from.Size())
	}
	require.Equal(t, want, moved, what)

	dst.verify(t, r, "destination: "+what)
	require.NoError(t, dst.whole.Free())
	if !c.aliased {
		src.verify(t, r, "source: "+what)
		require.NoError(t, src.whole.Free())
	}
	return calls
}
