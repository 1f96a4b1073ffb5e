package hostdev_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/view"
)

// The model of a transfer: list the pairs of positions, convert the listed values as one dense run on the host, and put
// each in its place.

// trial is one transfer. A source with fewer elements than the destination is padded.
type trial struct {
	dstIn, srcIn     memory
	to, from         dtype.DType
	dst, src         model.Layout
	dstSkew, srcSkew int // bytes before position 0
	tail             view.Tail
	pick             *picking
	affine           *scaling
	towardZero       bool
	anyBits          bool // the source is noise, which a conversion may refuse, and not small numbers
	aliased          bool // both sides are in one buffer
	async            bool
	fill             bool // it is a FillAsync with the source's one element
}

// picking is the arguments of view.Pick, and the length of the padded source along its axis.
type picking struct {
	axis, length int
	to, from     []int
}

// scaling is the arguments of view.Affine.
type scaling struct {
	axis          int
	scale, offset []float32
}

func (c trial) String() string {
	type fields trial
	return fmt.Sprintf("%+v, pick %+v, affine %+v", fields(c), c.pick, c.affine)
}

func (c trial) converts() bool { return c.to != c.from || c.affine != nil }

func (c trial) options() (options []view.Option) {
	if c.converts() {
		options = append(options, hostdev.Convert)
	}
	if c.pick != nil {
		options = append(options, view.Pick(c.pick.axis, c.pick.to, c.pick.from))
	}
	if c.affine != nil {
		options = append(options, view.Affine(c.affine.axis, c.affine.scale, c.affine.offset))
	}
	if c.towardZero {
		options = append(options, view.TowardZero())
	}
	return options
}

func (c trial) start(s *hostdev.Stream, dst view.Tensor, src view.Padded, options ...view.Option) error {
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
		return hostdev.CopyAsync(s, dst, src, options...)
	}
	return hostdev.Copy(s, dst, src, options...)
}

// paddedDims is the shape of the source with its tail.
func (c trial) paddedDims() []int {
	dims := slices.Clone(c.dst.Dims)
	if c.pick != nil {
		dims[c.pick.axis] = c.pick.length
	}
	return dims
}

// move is one element of a transfer.
type move struct {
	to, from int // positions; from is inTail for zeros or a value
	channel  int
	padding  bool // it is outside the valid corner
}

const inTail = -1

// steps is the length of each loop of the transfer, tail included.
func (c trial) steps() []int {
	steps := slices.Clone(c.dst.Dims)
	if c.pick != nil {
		steps[c.pick.axis] = max(len(c.pick.to), len(c.pick.from))
	}
	return steps
}

// moves lists the elements that the transfer writes.
func (c trial) moves() (all []move) {
	steps := c.steps()
	all = make([]move, 0, model.Count(steps))
	for n := range model.Count(steps) {
		m, outside := move{to: c.dst.Offset, from: c.src.Offset}, false
		for k := len(steps) - 1; k >= 0; k-- {
			to, from := n%steps[k], n%steps[k]
			n /= steps[k]
			if c.pick != nil && k == c.pick.axis && c.pick.to != nil {
				to = c.pick.to[to]
			}
			if c.pick != nil && k == c.pick.axis && c.pick.from != nil {
				from = c.pick.from[from]
			}
			if c.affine != nil && k == c.affine.axis {
				m.channel = to
			}
			outside = outside || from >= c.src.Dims[k]
			m.to, m.from = m.to+to*c.dst.Strides[k], m.from+min(from, c.src.Dims[k]-1)*c.src.Strides[k]
		}
		if m.padding = outside; outside && c.tail != view.PadRepeat {
			m.from = inTail
		}
		if !outside || c.tail != view.PadLeave {
			all = append(all, m)
		}
	}
	return all
}

// denseOf returns a tensor of n elements over new bytes.
func denseOf(dt dtype.DType, n int) (view.Tensor, []byte) {
	size, _ := dt.Size(n + 1)
	b := make([]byte, size)
	return mirrored{whole: view.Must(view.Of(b, -1))}.tensor(dt, model.Dense(n)), b
}

// smallNumbers returns n numbers from 1 to 3.25, as near as dt comes. Any dtype can take them, also after drawScaling's factors.
func smallNumbers(rng *rand.Rand, dt dtype.DType, n int) []byte {
	reals, complexes := make([]float32, n), make([]complex64, n)
	for k := range n {
		reals[k] = 1 + float32(rng.IntN(10))/4
		complexes[k] = complex(reals[k], -rng.Float32())
	}
	src := view.Must(view.Of(reals, n)).Tensor()
	if dt.IsComplex() {
		src = view.Must(view.Of(complexes, n)).Tensor()
	}
	dst, encoded := denseOf(dt, n)
	if err := view.Convert(dst, src); err != nil {
		panic(err)
	}
	return encoded
}

// seed gives the source's elements values that convert. Its gaps keep noise, which would not.
func (c trial) seed(rng *rand.Rand, buffer []byte) {
	// Whether a plain copy on a device keeps a bool's odd bits is left open.
	if c.converts() && !c.anyBits || !c.converts() && c.from == dtype.Bool && c.dstIn == inDevice {
		const choices = 16
		numbers := smallNumbers(rng, c.from, choices)
		if c.from == dtype.Bool {
			numbers[0], numbers[1] = 0, 0
		}
		for _, at := range c.src.List().At {
			copyElement(c.from.Bits(), buffer[c.srcSkew:], at, numbers, rng.IntN(choices))
		}
	}
}

// apply changes want as the transfer should, or reports that it must be refused. value is that of a view.PadValue tail.
func (c trial) apply(want, source, value []byte) (refused bool) {
	moves := c.moves()
	listed, values := denseOf(c.from, len(moves))
	var scale, offset []float32
	for k, m := range moves {
		if m.from == inTail {
			copyElement(c.from.Bits(), values, k, value, 0)
		} else {
			copyElement(c.from.Bits(), values, k, source[c.srcSkew:], m.from)
		}
		if a := c.affine; a != nil {
			scale, offset = append(scale, a.scale[m.channel%len(a.scale)]), append(offset, a.offset[m.channel%len(a.offset)])
		}
	}
	var options []view.Option
	if scale != nil {
		options = append(options, view.Affine(0, scale, offset))
	}
	if c.towardZero {
		options = append(options, view.TowardZero())
	}
	converted, results := denseOf(c.to, len(moves))
	if err := view.Convert(converted, listed, options...); errors.Is(err, view.ErrValue) {
		return true
	} else if err != nil {
		panic(err)
	}
	for k, m := range moves {
		if m.from == inTail && c.tail == view.PadZero {
			copyElement(c.to.Bits(), results, k, make([]byte, 16), 0)
		}
		copyElement(c.to.Bits(), want[c.dstSkew:], m.to, results, k)
	}
	return false
}

// typedCalls is the calls that take a Go value, for one dtype. Each is given the value's bytes.
type typedCalls struct {
	padWith func(src view.Tensor, value []byte, dims []int) (view.Padded, error)
	fill    func(s *hostdev.Stream, dst view.Tensor, value []byte) error
}

// typed has a dtype of each size and kind.
var typed = map[dtype.DType]typedCalls{
	dtype.Bool: callsOf[bool](), dtype.U8: callsOf[uint8](), dtype.F8E4M3: callsOf[dtype.Float8E4M3](),
	dtype.I16: callsOf[int16](), dtype.F16: callsOf[dtype.Float16](), dtype.I32: callsOf[int32](), dtype.F32: callsOf[float32](),
	dtype.I64: callsOf[int64](), dtype.F64: callsOf[float64](), dtype.C64: callsOf[complex64](), dtype.C128: callsOf[complex128](),
}

func hasTypedCalls(dt dtype.DType) bool { return typed[dt].fill != nil }

func callsOf[T dtype.Element]() typedCalls {
	decode := func(value []byte) T {
		one, b := denseOf(dtype.Of[T](), 1)
		copy(b, value)
		return view.Must(view.As[T](one)).At(0)
	}
	return typedCalls{
		padWith: func(src view.Tensor, value []byte, dims []int) (view.Padded, error) {
			return view.PadWith(view.Must(view.As[T](src)), decode(value), dims...)
		},
		fill: func(s *hostdev.Stream, dst view.Tensor, value []byte) error {
			return hostdev.FillAsync(s, view.Must(view.As[T](dst)), decode(value))
		},
	}
}
