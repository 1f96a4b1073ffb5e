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
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
	"github.com/stretchr/testify/require"
)

// The model of a transfer: a layout is a list of positions, and a copy is a loop over two lists.

// placement is a layout, kept apart from package shape's arithmetic.
type placement struct {
	offset        int
	dims, strides []int
}

func densePlacement(dims ...int) placement {
	p := placement{dims: dims, strides: make([]int, len(dims))}
	stride := 1
	for k, n := range slices.Backward(dims) {
		p.strides[k], stride = stride, stride*n
	}
	return p
}

// positions lists where the elements are, in row-major order. Indices past limits, if given, stand for the last one before.
func (p placement) positions(limits []int) []int {
	list := []int{p.offset}
	for k, n := range p.dims {
		next := make([]int, 0, len(list)*n)
		for _, at := range list {
			for i := range n {
				if limits != nil {
					i = min(i, limits[k]-1)
				}
				next = append(next, at+i*p.strides[k])
			}
		}
		list = next
	}
	return list
}

// end is one past the furthest position.
func (p placement) end() int {
	end := p.offset + 1
	for k, n := range p.dims {
		end += max(0, max(n-1, 0)*p.strides[k])
	}
	return end
}

func (p placement) resized(dims []int) placement {
	p.dims = dims
	return p
}

// randomPlacement permutes, spreads and reverses axes. Only a source's elements may overlap. One for a 4-bit type keeps
// its last axis dense, and needs that to be of even length.
func randomPlacement(rng *rand.Rand, dims []int, dt dtype.DType, source bool) placement {
	if rng.IntN(5) == 0 {
		return densePlacement(dims...)
	}
	unit, order := 1, rng.Perm(len(dims))
	if rng.IntN(2) == 0 {
		slices.Sort(order)
	}
	p := placement{dims: dims, strides: make([]int, len(dims))}
	reach := 1
	if last := len(dims) - 1; dt.IsPacked() {
		order = slices.DeleteFunc(order, func(k int) bool { return k == last })
		unit, p.strides[last], reach = 2, 1, dims[last]
	}
	p.offset = unit * rng.IntN(4)
	next := reach
	for _, k := range slices.Backward(order) {
		stride, steps := next, max(dims[k]-1, 0)
		switch roll := rng.IntN(10); {
		case roll < 2:
			stride += unit * (1 + rng.IntN(3))
		case roll == 2:
			stride *= 2
		case roll == 3:
			stride = reach
		case roll == 4 && source:
			stride = 0
		case roll == 5 && source:
			stride = unit * rng.IntN(4)
		}
		reach += steps * stride
		next = max(reach, stride*dims[k])
		if p.strides[k] = stride; rng.IntN(6) == 0 {
			p.strides[k], p.offset = -stride, p.offset+steps*stride
		}
	}
	return p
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

func (m mirrored) tensor(dt dtype.DType, p placement) view.Tensor {
	return view.Must(view.FromBuffer(m.whole.Tensor().Buffer(), dt, view.Must(shape.Strided(p.offset, p.dims, p.strides))))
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
	var seed [32]byte
	for k := range seed {
		seed[k] = byte(rng.Uint32())
	}
	content := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(content) // it never fails
	return content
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
	dst := mirrored{whole: view.Must(view.Of(encoded, -1))}.tensor(dt, densePlacement(4))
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
	dst, src     placement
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
	for _, at := range c.src.positions(nil) { // the gaps keep noise, which would not convert
		value := least + rng.IntN(values-least)
		copyElement(c.from.Bits(), source, at, before, value)
		copyElement(c.to.Bits(), arriving, at, after, value)
	}
	return source, arriving
}

func (c trial) apply(want, arriving []byte) {
	bits, zeros := c.to.Bits(), make([]byte, 16)
	targets, sources := c.dst.positions(nil), c.src.positions(nil)
	switch {
	case slices.Equal(c.dst.dims, c.src.dims):
	case c.tail == view.PadRepeat:
		sources = c.src.resized(c.dst.dims).positions(c.src.dims)
	default:
		if c.tail == view.PadZero {
			for _, at := range targets {
				copyElement(bits, want, at, zeros, 0)
			}
		}
		targets = c.dst.resized(c.src.dims).positions(nil)
	}
	for k, at := range targets {
		copyElement(bits, want, at, arriving, sources[k])
	}
}

// check makes the transfer, compares every byte of both buffers and the traffic with the model, and returns the calls made.
func (c trial) check(t *testing.T, r *devtest.Rig, rng *rand.Rand) (calls int64) {
	t.Helper()
	what, end := fmt.Sprintf("%s from %s: %+v", c.to, c.from, c), c.src.end()
	if c.aliased {
		end = max(end, c.dst.end())
	}
	source, arriving := c.contents(rng, end)
	src := mirror(t, r, c.srcIn, source)
	dst := src
	if !c.aliased {
		dst = mirror(t, r, c.dstIn, noise(rng, c.to, c.dst.end()))
	}
	c.apply(dst.want, arriving)

	from := src.tensor(c.from, c.src)
	padded := view.Must(view.Pad(from, c.tail, c.dst.dims...))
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
