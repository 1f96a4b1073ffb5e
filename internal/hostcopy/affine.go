package hostcopy

import (
	"math"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/plan"
)

// quietNaN is every NaN that a scale and offset give. Processors disagree on the sign and the payload.
const quietNaN = 0x7FC00000

// floats is the number of float32 values in a vector.
const floats = vector / 4

// scaleTile returns the elements of a tile as float32, scaled and offset, in s. src holds them dense and unpacked.
func (m mover) scaleTile(s *scratch, src *byte, tile *plan.Task) *byte {
	n, dst := tile.Plan.Len(), s.start()
	if tile.From != dtype.F32 {
		mover{level: m.level}.convertDense(dst, dtype.F32, src, tile.From, n)
		src = dst
	}
	scale, offset, run := tile.Scale, tile.Offset, n // run counts the neighbours that share a scale
	if len(scale) > 1 {
		run = 1
		for _, a := range tile.Plan.Axes[tile.ScaleAxis+1 : tile.Plan.Rank] {
			run *= a.Len
		}
	}
	switch period := run * len(scale); {
	case period < n && period <= 64:
		m.scalePattern(dst, src, n, scale, offset, run)
	case run == 1:
		for i := 0; i < n; i += period {
			m.scaleDense(at(dst, 4*i), at(src, 4*i), period, scale, offset)
		}
	default:
		for i := 0; i < n; i += period {
			for c := range scale {
				first := 4 * (i + c*run)
				m.scaleDense(at(dst, first), at(src, first), run, scale[c:c+1], offset[c:c+1])
			}
		}
	}
	return dst
}

// scalePattern is for a short period, such as a pixel's. It writes the period out until that fills whole vectors.
func (m mover) scalePattern(dst, src *byte, n int, scale, offset []float32, run int) {
	var room [2][64 * floats]float32
	scales, offsets := elements[float32](onStack(&room[0]), len(room[0])), elements[float32](onStack(&room[1]), len(room[1]))
	period := run * len(scale)
	length := len(scales) / (period * floats) * period * floats
	for i := range period {
		scales[i], offsets[i] = scale[i/run], offset[i/run]
	}
	for done := period; done < length; done *= 2 {
		copy(scales[done:length], scales[:done])
		copy(offsets[done:length], offsets[:done])
	}
	for i := 0; i < n; i += length {
		m.scaleDense(at(dst, 4*i), at(src, 4*i), min(length, n-i), scales, offsets)
	}
}

// scaleDense scales and offsets n adjoining float32 values, perhaps in place. The lists have one entry, or one for each.
//
//go:norace
func (m mover) scaleDense(dst, src *byte, n int, scale, offset []float32) {
	routine, step := m.scaleByOne, 0
	if len(scale) > 1 {
		routine, step = m.scaleByEach, 1
	}
	i := 0
	if routine != nil && n >= floats {
		routine(dst, src, n/floats, &scale[0], &offset[0])
		i = n / floats * floats
	}
	for to, from := elements[float32](dst, n), elements[float32](src, n); i < n; i++ {
		x := float32(from[i]*scale[i*step]) + offset[i*step] // the conversion forbids a fused multiply-add
		if math.IsNaN(float64(x)) {
			x = math.Float32frombits(quietNaN)
		}
		to[i] = x
	}
}

// scalePixels does a task that turns bytes into rows of floats in one pass, if the level has a routine for it, and
// reports whether it did. The channels take turns on a piece of a row, which is thereby read from memory once.
func (j *job) scalePixels(t *plan.Task) bool {
	const piece = 8 << 10 // pixels
	outer := t.Plan
	outer.Rank--
	col := outer.Axes[outer.Rank]
	if t.From != dtype.U8 || t.Scale == nil || t.Picks() || col.Dst != 1 || uint(col.Src) > maxChannels ||
		len(t.Scale) > 1 && t.ScaleAxis == outer.Rank {
		return false
	}
	size := unpackedSize(t.To)
	s := j.pixels[t.To][col.Src].over(size, col.Src)
	if !s.fits(col.Len) || !finite(t.Scale) || !finite(t.Offset) { // the routines do not look for NaN
		return false
	}
	channels := plan.Axis{Len: 1}
	if outer.Rank > 0 {
		k := t.ScaleAxis
		if len(t.Scale) == 1 {
			k = nearestInSource(outer.Axes[:outer.Rank])
		}
		channels, outer.Axes[k].Len = outer.Axes[k], 1
	}
	var pair [2]float32
	s.masks = onStack(&pair)
	outer.Each(outer.Rank, func(d, from int) bool {
		for first := 0; first < col.Len; first += piece {
			first = min(first, col.Len-s.block)
			for c := range channels.Len {
				k := min(c, len(t.Scale)-1)
				*ref[[2]float32](s.masks, 0) = [2]float32{t.Scale[k], t.Offset[k]}
				s.run(at(j.dst, (d+c*channels.Dst+first)*size), at(j.src, from+c*channels.Src+first*col.Src),
					min(piece, col.Len-first), j.stream)
			}
		}
		return true
	})
	return true
}

func finite(list []float32) bool {
	const exponent = 0xFF << 23
	for _, x := range list {
		if math.Float32bits(x)&exponent == exponent {
			return false
		}
	}
	return true
}
