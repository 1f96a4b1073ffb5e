//go:build unix

package hostcopy

import (
	"encoding/binary"
	"math"
	"math/big"
	"slices"
	"sort"

	"github.com/tensormem/tensormem/dtype"
)

// The model holds a value as a big.Float, which is exact, or as nil for NaN. It finds the nearest small float by
// searching all of them.

func realTypes() (all []dtype.DType) {
	for d := dtype.Bool; d < types; d++ {
		if !d.IsComplex() {
			all = append(all, d)
		}
	}
	return all
}

func getBits(b []byte, d dtype.DType, i int) uint64 {
	if d.IsPacked() {
		return uint64(b[i/2] >> (i % 2 * 4) & 15)
	}
	var word [8]byte
	copy(word[:d.Bits()/8], b[i*d.Bits()/8:])
	return binary.LittleEndian.Uint64(word[:])
}

func setBits(b []byte, d dtype.DType, i int, x uint64) {
	if d.IsPacked() {
		b[i/2] = b[i/2]&(0xF0>>(i%2*4)) | byte(x&15)<<(i%2*4)
		return
	}
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], x)
	copy(b[i*d.Bits()/8:], word[:d.Bits()/8])
}

func isSigned(d dtype.DType) bool { return d.String()[0] == 'i' }

func decode(d dtype.DType, b uint64) *big.Float {
	var x float64
	switch d {
	case dtype.Bool:
		x = float64(min(b, 1))
	case dtype.F64:
		x = math.Float64frombits(b)
	case dtype.F32:
		x = float64(math.Float32frombits(uint32(b)))
	case dtype.F16:
		x = float64(dtype.Float16FromBits(uint16(b)).Float32())
	case dtype.BF16:
		x = float64(dtype.BFloat16FromBits(uint16(b)).Float32())
	case dtype.F8E4M3:
		x = float64(dtype.Float8E4M3FromBits(uint8(b)).Float32())
	case dtype.F8E5M2:
		x = float64(dtype.Float8E5M2FromBits(uint8(b)).Float32())
	case dtype.F4E2M1:
		x = math.Copysign([]float64{0, 0.5, 1, 1.5, 2, 3, 4, 6}[b&7], 7.5-float64(b))
	default:
		if spare := 64 - d.Bits(); isSigned(d) {
			return new(big.Float).SetInt64(int64(b<<spare) >> spare)
		}
		return new(big.Float).SetUint64(b)
	}
	if math.IsNaN(x) {
		return nil
	}
	return big.NewFloat(x)
}

// lastCodes holds the code of the greatest magnitude that a conversion gives.
var lastCodes = map[dtype.DType]int{
	dtype.F16: 0x7C00, dtype.BF16: 0x7F80, dtype.F8E4M3: 0x7E, dtype.F8E5M2: 0x7B, dtype.F4E2M1: 7,
}

// tieAbove returns the point half way from a code of a small float to the next.
func tieAbove(d dtype.DType, code int) float64 {
	value := func(code int) float64 {
		x, _ := decode(d, uint64(code)).Float64()
		return x
	}
	if math.IsInf(value(code+1), 0) {
		return value(code) + (value(code)-value(code-1))/2
	}
	return (value(code) + value(code+1)) / 2
}

// encode returns the bits of d nearest to x, which is not NaN, and whether d has any.
func encode(d dtype.DType, x *big.Float) (b uint64, ok bool) {
	switch {
	case d == dtype.Bool:
		return uint64(abs(x.Sign())), true
	case d == dtype.F64:
		f, _ := x.Float64()
		return math.Float64bits(f), true
	case d == dtype.F32:
		f, _ := x.Float32()
		return uint64(math.Float32bits(f)), true
	case d.IsFloat():
		magnitude := new(big.Float).Abs(x)
		code := sort.Search(lastCodes[d], func(code int) bool {
			return magnitude.Cmp(big.NewFloat(tieAbove(d, code))) <= -(code % 2)
		})
		return uint64(code) | uint64(bit(x.Signbit()))<<(d.Bits()-1), true
	case x.IsInf():
		return 0, false
	}
	// Adding a number whose last bit is worth 1 rounds to an integer.
	huge := big.NewFloat(0x1.8p99)
	sum := new(big.Float).SetPrec(100).Add(x, huge)
	whole, _ := sum.Sub(sum, huge).Int(nil)
	b = new(big.Int).And(whole, new(big.Int).SetUint64(math.MaxUint64>>(64-d.Bits()))).Uint64()
	return b, decode(d, b).Cmp(sum) == 0
}

// awkward returns values of d around the ties and the limits of every type.
func awkward(d dtype.DType) (all []uint64) {
	if d.Bits() <= 8 {
		for b := range uint64(1) << d.Bits() {
			all = append(all, b)
		}
		return all
	}
	points := []float64{0, 0.5, 1.5, 2.5, math.Inf(1), math.MaxFloat32, 0x1.ffffffp127, 0x1p-150, 0x1.8p-149}
	for small, last := range lastCodes {
		for _, code := range []int{0, 1, 2, 3, 4, 5, last - 2, last - 1} {
			points = append(points, tieAbove(small, code))
		}
	}
	for _, e := range []int{3, 4, 7, 8, 15, 16, 31, 32, 63, 64} {
		points = append(points, math.Ldexp(1, e), math.Ldexp(1, e)-0.5, math.Ldexp(1, e)+0.5)
	}
	for _, tie := range []float64{1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x1p-24, 1 + 0x3p-24} {
		points = append(points, tie, tie*0x1p12, tie*0x1p30, tie*0x1p62, tie*0x1p63)
	}
	mask := uint64(math.MaxUint64) >> (64 - d.Bits())
	for _, x := range points {
		for _, x := range []float64{x, -x} {
			if b, ok := encode(d, big.NewFloat(x)); ok {
				all = append(all, (b-1)&mask, b, (b+1)&mask)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}
