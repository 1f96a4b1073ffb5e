package kernel

import (
	"fmt"
	"math"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/plan"
)

// CanFail reports whether some value of from has no counterpart in to, so that [Check] has to read the source.
func CanFail(to, from dtype.DType) bool {
	if to == dtype.F4E2M1 {
		return from.IsFloat() && from != to
	}
	if !to.IsInteger() {
		return false
	}
	lo, hi := bounds(to)
	switch {
	case from == dtype.F4E2M1:
		return lo == 0
	case from.IsInteger():
		least, most := bounds(from)
		return least < lo || most > hi
	}
	return from.IsFloat()
}

// bounds returns the least and the greatest value of an integer type.
func bounds(d dtype.DType) (lo int64, hi uint64) {
	hi = math.MaxUint64 >> (64 - d.Bits())
	switch d {
	case dtype.I4, dtype.I8, dtype.I16, dtype.I32, dtype.I64:
		return -1 << (d.Bits() - 1), hi / 2
	default:
		return 0, hi
	}
}

func (j *job) check(p *plan.Plan) (err error) {
	if !longRows(p) || !inPlace(j.src, j.from) {
		return j.checkTiles(p)
	}
	n := p.Axes[p.Rank-1].Len
	p.Each(p.Rank-1, func(_, s int) bool {
		err = j.checkDense(at(j.src, s*(j.srcBits/8)), n)
		return err == nil
	})
	return err
}

func (j *job) checkTiles(p *plan.Plan) (err error) {
	var (
		in scratch
		t  tiling
	)
	t.start(p, scratchSize/unpackedSize(j.from))
	for more := true; more && err == nil; more = t.next() {
		err = j.checkDense(j.load(&t, &in), t.tile.Len())
	}
	return err
}

// checkDense checks n adjoining elements. Packed types have a byte for each.
func (j *job) checkDense(src *byte, n int) error {
	switch j.from {
	case dtype.I4, dtype.I8:
		return checkIntegers[int8](j, src, n)
	case dtype.I16:
		return checkIntegers[int16](j, src, n)
	case dtype.I32:
		return checkIntegers[int32](j, src, n)
	case dtype.I64:
		return checkIntegers[int64](j, src, n)
	case dtype.U4, dtype.U8:
		return checkIntegers[uint8](j, src, n)
	case dtype.U16:
		return checkIntegers[uint16](j, src, n)
	case dtype.U32:
		return checkIntegers[uint32](j, src, n)
	case dtype.U64:
		return checkIntegers[uint64](j, src, n)
	case dtype.F32:
		return checkFloats(j, elements[float32](src, n))
	case dtype.F64:
		return checkFloats(j, elements[float64](src, n))
	default:
		return j.checkThroughFloat32(src, n)
	}
}

func (j *job) checkThroughFloat32(src *byte, n int) (err error) {
	var buffer [512]float32
	for i := 0; i < n && err == nil; i += len(buffer) {
		count := min(len(buffer), n-i)
		mover{level: j.level}.convertDense(onStack(&buffer), dtype.F32, at(src, i*unpackedSize(j.from)), j.from, count)
		err = checkFloats(j, buffer[:count])
	}
	return err
}

//go:norace
func checkIntegers[S integer](j *job, src *byte, n int) error {
	// The values that both types hold number a power of two, so that once they are shifted to start at 0, a bit
	// outside mask marks any other.
	lo, hi := bounds(j.to)
	least, most := bounds(j.from)
	bias := -uint64(max(lo, least))
	mask := min(hi, most) + bias

	values := elements[S](src, n)
	for j.spread != nil && sizeOf[S]() == 8 && len(values) >= spreadBlock {
		blocks := min(len(values), pieceSize/8) / spreadBlock
		if j.spread(at(src, 8*(n-len(values))), blocks, bias) > mask {
			break
		}
		values = values[blocks*spreadBlock:]
	}
	for _, x := range values {
		if uint64(x)+bias > mask {
			return rangeError(j, x)
		}
	}
	return nil
}

//go:norace
func checkFloats[S float](j *job, values []S) error {
	least, most := math.Inf(-1), math.Inf(1)
	if j.to.IsInteger() {
		// The lower bound is even and the upper one odd, so a tie rounds into the range below and out of it above.
		// At 64 bits the halves vanish, and what remains are the right bounds: lo, and just under hi+1.
		lo, hi := bounds(j.to)
		least, most = float64(lo)-0.5, math.Nextafter(float64(hi)+0.5, 0)
	}
	for _, x := range values {
		if inside := float64(x) >= least && float64(x) <= most; !inside {
			return rangeError(j, x)
		}
	}
	return nil
}

func rangeError[S number](j *job, x S) error {
	if !j.to.IsInteger() {
		return fmt.Errorf("%w: %v %v does not fit %v", ErrRange, j.from, x, j.to)
	}
	lo, hi := bounds(j.to)
	return fmt.Errorf("%w: %v %v does not fit %v, which holds %d to %d", ErrRange, j.from, x, j.to, lo, hi)
}
