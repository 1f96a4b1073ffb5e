package hostdev_test

import (
	"math/rand/v2"
	"slices"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/view"
)

// Random trials.

// directions lists where the destination and the source can be.
var directions = [][2]memory{
	{inDevice, inPinned}, {inDevice, inArena}, {inDevice, inSlice},
	{inPinned, inDevice}, {inArena, inDevice}, {inSlice, inDevice},
	{inDevice, inDevice},
}

func randomDType(p model.Pick, suits func(dtype.DType) bool) dtype.DType {
	var suitable []dtype.DType
	for dt := dtype.Bool; dt.Bits() > 0; dt++ {
		if suits(dt) {
			suitable = append(suitable, dt)
		}
	}
	return model.One(p, suitable...)
}

// randomDims gives a shape, which for the 4-bit types ends in an even length. Most are small. A long axis is where the
// choice between many rows, many calls and packing is made, and two long ones where tiles and wide words come in.
func randomDims(p model.Pick, packed bool) []int {
	rank, longest := p(5), 6
	if p.Rarely(12) {
		rank, longest = 5+p(8), 2
	}
	dims := make([]int, rank, rank+1)
	for k := range dims {
		dims[k] = 1 + p(longest)
	}
	switch size := p(16); {
	case size == 13 && rank > 0 && rank < 4:
		dims[p(rank)] = p.Between(60, 1200)
	case size > 13:
		dims = []int{1 + p(2), p.Between(3, 160), 16 * p.Between(1, 5)}
	case rank > 0 && p.Rarely(30):
		dims[p(rank)] = 0
	}
	if packed && len(dims) > 0 {
		dims[len(dims)-1] += dims[len(dims)-1] % 2
	} else if packed {
		dims = []int{2}
	}
	return dims
}

// features says which options a drawn trial has.
type features struct{ convert, pad, pick, affine, skew bool }

func randomFeatures(p model.Pick) features {
	return features{p.Rarely(2), p.Rarely(3), p.Rarely(2), p.Rarely(3), p.Rarely(6)}
}

// drawTrial draws a transfer in one direction.
func drawTrial(p model.Pick, direction [2]memory, with features) trial {
	c := trial{dstIn: direction[0], srcIn: direction[1], async: p.Rarely(2)}
	c.aliased = c.dstIn == c.srcIn && p.Rarely(2)
	c.drawTypes(p, with)
	packed := c.to.IsPacked() || c.from.IsPacked()
	dstDims := randomDims(p, packed)
	srcDims := slices.Clone(dstDims)
	if axes := len(dstDims); with.pick && (axes > 1 || axes == 1 && !packed) {
		if packed {
			axes--
		}
		c.drawPick(p, p(axes), dstDims, srcDims)
	}
	if with.affine && len(dstDims) > 0 {
		c.drawScaling(p, dstDims)
	}
	if with.pad {
		c.drawTail(p, srcDims)
	}
	if with.skew && !packed {
		c.dstSkew, c.srcSkew = p(9), p(9)
	}
	c.dst, c.src = drawLayout(p, dstDims, c.to, model.Destination), drawLayout(p, srcDims, c.from, model.Source)
	return c
}

func (c *trial) drawTypes(p model.Pick, with features) {
	suits := func(dt dtype.DType) bool { return (!with.pad || !dt.IsPacked()) && (!with.affine || !dt.IsComplex()) }
	c.from = randomDType(p, suits)
	if c.to = c.from; with.convert {
		c.to = randomDType(p, func(dt dtype.DType) bool { return suits(dt) && dt != c.from && dt.IsComplex() == c.from.IsComplex() })
		c.towardZero, c.anyBits = p.Rarely(3), p.Rarely(4)
	}
}

// drawPick takes dstDims[axis] steps, and lengthens the axis on each side that has a list. Half the lists have long runs.
func (c *trial) drawPick(p model.Pick, axis int, dstDims, srcDims []int) {
	n, lists, run := dstDims[axis], p(3), model.One(p, 1, 1, 3, 50)
	random := rand.New(rand.NewPCG(uint64(p(1<<16)), 0))
	c.pick = &picking{axis: axis}
	if lists != 0 {
		dstDims[axis] += p(4)
		c.pick.to = []int{}
		for _, block := range random.Perm((dstDims[axis] + run - 1) / run) {
			for k := block * run; k < min((block+1)*run, dstDims[axis]) && len(c.pick.to) < n; k++ {
				c.pick.to = append(c.pick.to, k)
			}
		}
	}
	if lists != 1 {
		srcDims[axis] = p.Between(1, n+3)
		c.pick.from = make([]int, n)
		for k := range c.pick.from {
			if c.pick.from[k] = random.IntN(srcDims[axis]); k%run != 0 {
				c.pick.from[k] = (c.pick.from[k-1] + 1) % srcDims[axis]
			}
		}
	}
	c.pick.length = srcDims[axis]
}

// drawScaling keeps smallNumbers between 0 and 7.
func (c *trial) drawScaling(p model.Pick, dims []int) {
	random := rand.New(rand.NewPCG(uint64(p(1<<16)), 0))
	axis := p(len(dims))
	list := func(least float32) []float32 {
		values := make([]float32, model.One(p, dims[axis], dims[axis], 1))
		for k := range values {
			values[k] = least + random.Float32()
		}
		return values
	}
	c.affine = &scaling{axis, list(0.5), list(0)}
}

// drawTail shortens dims to the corner that exists.
func (c *trial) drawTail(p model.Pick, dims []int) {
	c.tail = model.One(p, view.PadZero, view.PadLeave, view.PadRepeat, view.PadValue)
	for k, n := range dims {
		scaled := c.affine != nil && c.affine.axis == k
		if n > 0 && p.Rarely(2) && (c.tail != view.PadRepeat || !scaled) {
			dims[k] -= p(min(n, 6) + 1)
		}
	}
	if c.tail == view.PadRepeat && slices.Contains(dims, 0) || c.tail == view.PadValue && !hasTypedCalls(c.from) {
		c.tail = view.PadZero
	}
}

// filling is the trial of a FillAsync.
func filling(dt dtype.DType, dst model.Layout) trial {
	return trial{
		dstIn: inDevice, srcIn: inSlice, to: dt, from: dt, fill: true,
		dst: dst, src: model.At(0, dst.Dims, make([]int, len(dst.Dims))),
	}
}
