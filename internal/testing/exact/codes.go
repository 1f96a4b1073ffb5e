package exact

import (
	"math"
	"math/big"
	"slices"
)

// Get returns code number i of b, laid out as on a little-endian machine, with the low half of a byte first.
func (f Format) Get(b []byte, i int) (code uint64) {
	if f.IsPacked() {
		return uint64(b[i/2] >> (i % 2 * 4) & 15)
	}
	for k, x := range b[i*f.Bits()/8:][:f.Bits()/8] {
		code |= uint64(x) << (8 * k)
	}
	return code
}

// Set writes code number i of b.
func (f Format) Set(b []byte, i int, code uint64) {
	if f.IsPacked() {
		b[i/2] = b[i/2]&(0xF0>>(i%2*4)) | byte(code&15)<<(i%2*4)
		return
	}
	element := b[i*f.Bits()/8:][:f.Bits()/8]
	for k := range element {
		element[k] = byte(code >> (8 * k))
	}
}

// Pack returns the bytes of a list of codes.
func (f Format) Pack(codes []uint64) []byte {
	size, _ := f.Size(len(codes))
	b := make([]byte, size)
	for i, code := range codes {
		f.Set(b, i, code)
	}
	return b
}

// Edges returns the codes of f around the ties and the limits of every format. For 8 bits or fewer, that is all of them.
func (f Format) Edges() (all []uint64) {
	if f.Bits() <= 8 {
		for code := range f.Mask() + 1 {
			all = append(all, code)
		}
		return all
	}
	for _, x := range edgePoints() {
		for _, x := range []float64{x, -x} {
			if code, ok := f.Encode(big.NewFloat(x)); ok {
				all = append(all, (code-1)&f.Mask(), code, (code+1)&f.Mask())
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func edgePoints() []float64 {
	points := []float64{0, 0.5, 1, 1.5, 2.5, math.Inf(1), math.MaxFloat32, 0x1.ffffffp127, 0x1p-127, 0x1p-150, 0x1.8p-149}
	for _, small := range Formats {
		if !small.IsFloat() || small.Bits() > 16 {
			continue
		}
		for _, code := range []uint64{0, 1, 2, 3, 4, 5, small.Largest - 1, small.Largest} {
			x := small.Decode(code)
			tie, _ := x.Add(x, small.HalfStep(x)).Float64()
			points = append(points, tie)
		}
	}
	for _, e := range []int{3, 4, 7, 8, 15, 16, 31, 32, 63, 64} {
		x := math.Ldexp(1, e)
		points = append(points, x-1, x-0.5, x, x+0.5, x+1)
	}
	for _, tie := range []float64{1.5, 1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x1p-24, 1 + 0x3p-24} {
		points = append(points, tie, tie*0x1p12, tie*0x1p30, tie*0x1p62, tie*0x1p63)
	}
	return points
}
