package fuzz

import (
	"math/big"

	"github.com/tensormem/tensormem/dtype"
)

// format is a real dtype, as its standard defines it.
type format struct {
	dtype.DType
	signed   bool   // of an integer
	fraction int    // bits of a float
	largest  uint64 // a float's largest finite code
	infinite bool   // the code after it is infinity; any others are NaN
	saturate bool
}

var formats = []format{
	{DType: dtype.F32, fraction: 23, largest: 0x7F7FFFFF, infinite: true},
	{DType: dtype.F16, fraction: 10, largest: 0x7BFF, infinite: true},
	{DType: dtype.BF16, fraction: 7, largest: 0x7F7F, infinite: true},
	{DType: dtype.F64, fraction: 52, largest: 0x7FEFFFFFFFFFFFFF, infinite: true},
	{DType: dtype.F8E4M3, fraction: 3, largest: 0x7E, saturate: true},
	{DType: dtype.F8E5M2, fraction: 2, largest: 0x7B, infinite: true, saturate: true},
	{DType: dtype.F4E2M1, fraction: 1, largest: 7, saturate: true},
	{DType: dtype.I4, signed: true}, {DType: dtype.I8, signed: true}, {DType: dtype.I16, signed: true},
	{DType: dtype.I32, signed: true}, {DType: dtype.I64, signed: true},
	{DType: dtype.U4}, {DType: dtype.U8}, {DType: dtype.U16}, {DType: dtype.U32}, {DType: dtype.U64},
	{DType: dtype.Bool},
}

// number returns a zero with room for any element exactly. Below, a nil number is NaN.
func number() *big.Float { return new(big.Float).SetPrec(128) }

func (f format) top() uint64  { return 1 << (f.Bits() - 1) }
func (f format) mask() uint64 { return f.top()<<1 - 1 }

// least is the exponent of the smallest normal number.
func (f format) least() int { return 2 - 1<<(f.Bits()-2-f.fraction) }

func (f format) decode(code uint64) *big.Float {
	switch {
	case f.DType == dtype.Bool:
		return number().SetUint64(min(code, 1))
	case f.signed && code&f.top() != 0:
		return number().SetInt64(int64(code | ^f.mask()))
	case f.IsInteger():
		return number().SetUint64(code)
	}
	x, magnitude := number(), code&^f.top()
	switch {
	case magnitude <= f.largest:
		binade := max(magnitude>>f.fraction, 1) - 1
		x.SetMantExp(x.SetUint64(magnitude-binade<<f.fraction), f.least()+int(binade)-f.fraction)
	case f.infinite && magnitude == f.largest+1:
		x.SetInf(false)
	default:
		return nil
	}
	if code&f.top() != 0 {
		x.Neg(x)
	}
	return x
}

// nearestEven rounds a finite number to an integer.
func nearestEven(x *big.Float) *big.Int {
	n, _ := x.Int(nil)
	rest := number().Sub(x, number().SetInt(n))
	if c := rest.Abs(rest).Cmp(big.NewFloat(0.5)); c > 0 || c == 0 && n.Bit(0) == 1 {
		n.Add(n, big.NewInt(int64(x.Sign())))
	}
	return n
}

// encode rounds once, and reports false for a value that the format refuses.
func (f format) encode(x *big.Float) (code uint64, ok bool) {
	switch {
	case f.DType == dtype.Bool:
		if x != nil && x.Sign() == 0 {
			return 0, true
		}
		return 1, true
	case x == nil:
		return f.top() - 1, f.IsFloat() && f.DType != dtype.F4E2M1
	case f.IsInteger() && x.IsInf():
		return 0, false
	case f.IsInteger():
		n := nearestEven(x)
		code = new(big.Int).And(n, new(big.Int).SetUint64(f.mask())).Uint64()
		back, _ := f.decode(code).Int(nil)
		return code, back.Cmp(n) == 0
	}
	code = f.largest + 1
	if x.Sign() == 0 {
		code = 0
	} else if !x.IsInf() {
		exponent := max(x.MantExp(nil)-1, f.least())
		steps := nearestEven(number().SetMantExp(number().Abs(x), f.fraction-exponent))
		code = min(code, uint64(exponent-f.least())<<f.fraction+steps.Uint64())
	}
	if f.saturate {
		code = min(code, f.largest)
	}
	if x.Signbit() {
		code |= f.top()
	}
	return code, true
}

// pack lays codes out as a little-endian machine does, with the low half of a byte first.
func (f format) pack(codes []uint64) []byte {
	size, _ := f.Size(len(codes))
	b := make([]byte, size)
	for n, code := range codes {
		for bit := 0; bit < f.Bits(); bit += 4 {
			at := n*f.Bits() + bit
			b[at/8] |= byte(code>>bit&15) << (at % 8)
		}
	}
	return b
}

// unpack returns the nth code of b.
func (f format) unpack(b []byte, n int) (code uint64) {
	for bit := 0; bit < f.Bits(); bit += 4 {
		at := n*f.Bits() + bit
		code |= uint64(b[at/8]>>(at%8)&15) << bit
	}
	return code
}
