package hostcopy

import (
	"runtime"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/plan"
)

// anyAlignment reports whether the CPU loads numbers from any address. Elsewhere misaligned ones pass through tiles.
const anyAlignment = runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64"

// inPlace reports whether the elements of d in a buffer can be used where they lie.
func inPlace(buffer *byte, d dtype.DType) bool {
	return !d.IsPacked() && (anyAlignment || gap(buffer, d.Align()) == 0)
}

// longRows reports whether p's rows are dense, and long enough to be worth a call each.
func longRows(p *plan.Plan) bool {
	return denseRows(p) && (p.Rank == 1 || p.Axes[p.Rank-1].Len >= 64)
}

// unpackedSize returns the bytes that an element of d takes in a tile.
func unpackedSize(d dtype.DType) int { return (d.Bits() + 7) / 8 }

func (j *job) convert(p *plan.Plan) {
	if longRows(p) && inPlace(j.dst, j.to) && inPlace(j.src, j.from) {
		n := p.Axes[p.Rank-1].Len
		p.Each(p.Rank-1, func(d, s int) bool {
			j.convertDense(at(j.dst, d*(j.dstBits/8)), j.to, at(j.src, s*(j.srcBits/8)), j.from, n)
			return true
		})
	} else {
		j.convertTiles(p)
	}
	if j.to.IsPacked() {
		clearSpareNibble(j.dst, p)
	}
}

func (j *job) convertTiles(p *plan.Plan) {
	var (
		in, out scratch
		t       tiling
		q       plan.Plan
	)
	cached, size := mover{level: j.level}, unpackedSize(j.to)
	t.start(p, scratchSize/max(size, unpackedSize(j.from)))
	for more := true; more; more = t.next() {
		from, n := j.load(&t, &in), t.tile.Len()
		t.outward(&q)
		if q.Rank == 1 && denseRows(&q) && inPlace(j.dst, j.to) {
			j.convertDense(at(j.dst, q.Dst*size), j.to, from, j.from, n)
			continue
		}
		cached.convertDense(out.start(), j.to, from, j.from, n)
		if j.to.IsPacked() {
			pack(j.dst, out.start(), &q)
		} else {
			j.copy(j.dst, out.start(), &q, size)
		}
	}
}

// load returns the source's elements in the current tile, dense and unpacked. It puts them in s unless they already are.
func (j *job) load(t *tiling, s *scratch) *byte {
	var q plan.Plan
	t.inward(&q)
	switch {
	case j.from.IsPacked():
		unpack(s.start(), j.src, &q, j.from == dtype.I4)
	case q.Rank == 1 && denseRows(&q) && inPlace(j.src, j.from):
		return at(j.src, q.Src*(j.srcBits/8))
	default:
		mover{level: j.level}.copy(s.start(), j.src, &q, j.srcBits/8)
	}
	return s.start()
}

// convertDense converts n adjoining elements. Packed types have a byte for each.
func (m mover) convertDense(dst *byte, to dtype.DType, src *byte, from dtype.DType, n int) {
	if k := &m.conversions[to][from]; k.step > 0 {
		if s := k.over(to.Bits()/8, from.Bits()/8); s.fits(n) {
			s.run(dst, src, n, m.stream)
			return
		}
	}
	if twin := twins[to][from]; twin != nil {
		twin(dst, src, n)
		return
	}
	m.convertThroughFloat32(dst, to, src, from, n)
}

// convertThroughFloat32 serves the pairs that have no twin of their own. One of the two types is then narrower than
// float32, so that the first step is either exact or can round to odd, and only the second rounds for good.
func (m mover) convertThroughFloat32(dst *byte, to dtype.DType, src *byte, from dtype.DType, n int) {
	var buffer [512]float32
	mid := onStack(&buffer)
	for i := 0; i < n; i += len(buffer) {
		part, count := at(src, i*unpackedSize(from)), min(len(buffer), n-i)
		if odd := toOdd[from]; odd != nil {
			odd(mid, part, count)
		} else {
			mover{level: m.level}.convertDense(mid, dtype.F32, part, from, count)
		}
		m.convertDense(at(dst, i*unpackedSize(to)), to, mid, dtype.F32, count)
	}
}
