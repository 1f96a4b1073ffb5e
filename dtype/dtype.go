// Package dtype names the element types of tensors, and converts single values to and from the small floating-point
// formats that Go lacks.
//
// A [DType] is a tag known at run time, and an [Element] is a Go type that has one:
//
//	dtype.Of[float32]()              // dtype.F32
//	dtype.I4.Size(5)                 // 3 bytes, true
//	dtype.NewFloat16(0.1).Float32()  // 0.099975586
package dtype

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
)

// DType tags the type of a tensor's elements. The zero value is Invalid. Its numbers may change between versions, so
// store its text.
type DType uint8

// The element types. The packed ones hold two elements in a byte, the first in the low four bits.
const (
	Invalid DType = iota
	Bool          // one byte; anything but zero is true
	I8
	I16
	I32
	I64
	U8
	U16
	U32
	U64
	F16  // IEEE 754 binary16
	BF16 // the upper half of a float32
	F32
	F64
	C64
	C128
	F8E4M3 // the "fn" variant, which has NaN but no infinity
	F8E5M2
	F8E4M3FNUZ // has one NaN, and neither infinity nor -0
	F8E5M2FNUZ // likewise
	F8E8M0     // a power of two or NaN, with no sign and no zero
	I4         // packed, -8 to 7
	U4         // packed, 0 to 15
	F4E2M1     // packed, -6 to 6, with neither NaN nor infinity
)

// ErrUnknown is the error for a name or a number that belongs to no DType.
var ErrUnknown = errors.New("unknown element type")

var names = [...]string{
	Invalid: "invalid", Bool: "bool",
	I4: "int4", I8: "int8", I16: "int16", I32: "int32", I64: "int64",
	U4: "uint4", U8: "uint8", U16: "uint16", U32: "uint32", U64: "uint64",
	F4E2M1: "float4_e2m1fn", F8E4M3: "float8_e4m3fn", F8E5M2: "float8_e5m2",
	F8E4M3FNUZ: "float8_e4m3fnuz", F8E5M2FNUZ: "float8_e5m2fnuz", F8E8M0: "float8_e8m0fnu",
	F16: "float16", BF16: "bfloat16", F32: "float32", F64: "float64",
	C64: "complex64", C128: "complex128",
}

// widths covers every uint8, so that a lookup needs no bounds check.
var widths = [256]uint8{
	I4: 4, U4: 4, F4E2M1: 4,
	Bool: 8, I8: 8, U8: 8, F8E4M3: 8, F8E5M2: 8, F8E4M3FNUZ: 8, F8E5M2FNUZ: 8, F8E8M0: 8,
	I16: 16, U16: 16, F16: 16, BF16: 16,
	I32: 32, U32: 32, F32: 32,
	I64: 64, U64: 64, F64: 64, C64: 64,
	C128: 128,
}

// Bits returns the width of one element. It is 0 for Invalid and unknown values.
func (d DType) Bits() int { return int(widths[d]) }

// Align returns the alignment, in bytes, that typed access needs. It is 1 for the types that have no whole byte.
func (d DType) Align() int {
	if d.IsComplex() {
		return d.Bits() / 16
	}
	return max(d.Bits()/8, 1)
}

// Size returns the bytes that n elements take, rounded up. It returns 0 and false if n is negative, if the result does
// not fit an int, or if d is Invalid or unknown.
func (d DType) Size(n int) (bytes int, ok bool) {
	w := uint(widths[d])
	hi, lo := bits.Mul(uint(n), w/8)
	if w == 4 {
		lo = (uint(n) + 1) / 2
	}
	if n < 0 || w == 0 || hi != 0 || lo > math.MaxInt {
		return 0, false
	}
	return int(lo), true
}

// IsPacked reports whether two elements share a byte.
func (d DType) IsPacked() bool { return widths[d] == 4 }

// IsComplex reports whether d is C64 or C128.
func (d DType) IsComplex() bool { return d == C64 || d == C128 }

// IsFloat reports whether d is a real floating-point type, of any width.
func (d DType) IsFloat() bool {
	return F16 <= d && d <= F64 || F8E4M3 <= d && d <= F8E8M0 || d == F4E2M1
}

// IsInteger reports whether d is a signed or unsigned integer type, of any width. Bool is not one.
func (d DType) IsInteger() bool { return I8 <= d && d <= U64 || d == I4 || d == U4 }

// String returns the name that NumPy and ml_dtypes use, such as "float32" or "float8_e4m3fn".
func (d DType) String() string {
	if int(d) < len(names) {
		return names[d]
	}
	return fmt.Sprintf("DType(%d)", uint8(d))
}

// Parse returns the valid DType whose String is name, or an error matching [ErrUnknown].
func Parse(name string) (DType, error) {
	for d := Bool; int(d) < len(names); d++ {
		if names[d] == name {
			return d, nil
		}
	}
	return Invalid, fmt.Errorf("dtype: parse %q: %w; the names are %v", name, ErrUnknown, names[Bool:])
}

// MarshalText returns the name of d. It refuses Invalid and unknown values, which could not be read back.
func (d DType) MarshalText() ([]byte, error) {
	if d == Invalid || int(d) >= len(names) {
		return nil, fmt.Errorf("dtype: marshal %d: %w", uint8(d), ErrUnknown)
	}
	return []byte(names[d]), nil
}

// UnmarshalText sets d as [Parse] would, and leaves it alone on an error.
func (d *DType) UnmarshalText(text []byte) error {
	parsed, err := Parse(string(text))
	if err == nil {
		*d = parsed
	}
	return err
}
