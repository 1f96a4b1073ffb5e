package hostcopy

import (
	"math"

	"github.com/tensormem/tensormem/internal/plan"
)

// unpack copies the nibbles of p to a byte each. Its destination is dense.
func unpack(dst, src *byte, p *plan.Plan, signed bool) {
	var sign byte
	if signed {
		sign = 8
	}
	a := p.Axes[p.Rank-1]
	p.Each(p.Rank-1, func(d, s int) bool {
		unpackRow(elements[byte](at(dst, d), a.Len), src, s, a.Src, sign)
		return true
	})
}

//go:norace
//go:nocheckptr
func unpackRow(dst []byte, src *byte, first, stride int, sign byte) {
	i := 0
	if stride == 1 && first%2 == 0 {
		for _, b := range elements[byte](at(src, first/2), len(dst)/2) {
			dst[i], dst[i+1] = (b&15^sign)-sign, (b>>4^sign)-sign
			i += 2
		}
	}
	for ; i < len(dst); i++ {
		s := first + i*stride
		dst[i] = (*at(src, s>>1)>>(s&1*4)&15 ^ sign) - sign
	}
}

// pack copies the low half of each byte of p to a nibble. Its source is dense.
func pack(dst, src *byte, p *plan.Plan) {
	a := p.Axes[p.Rank-1]
	p.Each(p.Rank-1, func(d, s int) bool {
		packRow(dst, elements[byte](at(src, s), a.Len), d, a.Dst)
		return true
	})
}

//go:norace
//go:nocheckptr
func packRow(dst *byte, src []byte, first, stride int) {
	i := 0
	if stride == 1 && first%2 == 0 {
		pairs := elements[byte](at(dst, first/2), len(src)/2)
		for k := range pairs {
			pairs[k] = src[i]&15 | src[i+1]<<4
			i += 2
		}
	}
	for ; i < len(src); i++ {
		d := first + i*stride
		b, shift := at(dst, d>>1), d&1*4
		*b = *b&^(15<<shift) | src[i]&15<<shift
	}
}

// copyPacked copies a 4-bit type, as bytes where it can. An odd last element shares its byte with a neighbour, and so
// goes on its own.
func copyPacked(dst, src *byte, t *plan.Task) error {
	if n := t.Plan.Len(); oneRun(t) && n > 1 && n%2 == 1 {
		pairs := *t
		pairs.Narrow(0, 0, n-1)
		if err := copyPacked(dst, src, &pairs); err != nil {
			return err
		}
		t.Narrow(0, n-1, n)
	}
	t.Halve()
	j := newJob(dst, src, t)
	return j.start(t)
}

// float4s holds the magnitudes of fp4 E2M1 by code. Bit 3 is the sign.
var float4s = [8]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6}

func widenFloat4(code byte) float32 {
	return math.Float32frombits(math.Float32bits(float4s[code&7]) | uint32(code&8)<<28)
}

// narrowFloat4 counts the midpoints between codes that x has passed. A tie passes when the code above is even.
func narrowFloat4(x float32) byte {
	b := math.Float32bits(x)
	abs := math.Float32frombits(b &^ (1 << 31))
	return byte(b>>28)&8 + bit(abs > 0.25) + bit(abs >= 0.75) + bit(abs > 1.25) + bit(abs >= 1.75) +
		bit(abs > 2.5) + bit(abs >= 3.5) + bit(abs > 5)
}
