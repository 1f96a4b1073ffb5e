package dtype

import "reflect"

// Element is the set of Go types that a typed view can hold. None contains a pointer, so all can live outside the Go
// heap. int and uint are absent because their width depends on the machine.
//
// A type of your own counts as the type that it is built on, so "type Token int32" is int32. Those built on 8- and 16-bit
// integers do not compile, because that is how other libraries define half-precision and fp8 numbers, which must not pass for
// integers. view.OfDType shares a slice of them, given its dtype.
type Element interface {
	~bool |
		int8 | int16 | ~int32 | ~int64 |
		uint8 | uint16 | ~uint32 | ~uint64 |
		~float32 | ~float64 | ~complex64 | ~complex128 |
		Float16 | BFloat16 | Float8E4M3 | Float8E5M2 | Float8E4M3FNUZ | Float8E5M2FNUZ | Float8E8M0
}

// Of returns the tag of T.
func Of[T Element]() DType {
	switch any((*T)(nil)).(type) {
	case *bool:
		return Bool
	case *int8:
		return I8
	case *int16:
		return I16
	case *int32:
		return I32
	case *int64:
		return I64
	case *uint8:
		return U8
	case *uint16:
		return U16
	case *uint32:
		return U32
	case *uint64:
		return U64
	case *float32:
		return F32
	case *float64:
		return F64
	case *complex64:
		return C64
	case *complex128:
		return C128
	case *Float16:
		return F16
	case *BFloat16:
		return BF16
	case *Float8E4M3:
		return F8E4M3
	case *Float8E4M3FNUZ:
		return F8E4M3FNUZ
	case *Float8E5M2FNUZ:
		return F8E5M2FNUZ
	case *Float8E8M0:
		return F8E8M0
	case *Float8E5M2:
		return F8E5M2
	}
	return underlying[reflect.TypeFor[T]().Kind()]
}

// underlying gives the tag of a named type by its kind.
var underlying = [...]DType{
	reflect.Bool: Bool, reflect.Int32: I32, reflect.Int64: I64, reflect.Uint32: U32, reflect.Uint64: U64,
	reflect.Float32: F32, reflect.Float64: F64, reflect.Complex64: C64, reflect.Complex128: C128,
}
