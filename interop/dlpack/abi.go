package dlpack

import (
	"fmt"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/view"
)

// The version of dlpack.h that this file follows.
const (
	majorVersion = 1
	minorVersion = 3
)

const (
	flagReadOnly = 1 << 0
	flagPadded   = 1 << 2 // each element of a sub-byte type has a byte of its own
)

// The values of DLDeviceType that have a view.Location.
const (
	deviceCPU      = 1
	deviceCUDA     = 2
	deviceCUDAHost = 3
	deviceManaged  = 13
)

// The values of DLDataTypeCode that have a dtype.
const (
	codeInt      = 0
	codeUint     = 1
	codeFloat    = 2
	codeBfloat   = 4
	codeComplex  = 5
	codeBool     = 6
	codeE4M3FN   = 10
	codeE4M3FNUZ = 11
	codeE5M2     = 12
	codeE5M2FNUZ = 13
	codeE8M0FNU  = 14
	codeE2M1FN   = 17
)

// dlTensor is DLTensor. Pointers are integers, here and below, so that the garbage collector never meets a producer's bad one.
type dlTensor struct {
	data       uintptr
	device     device
	rank       int32
	dtype      dataType
	shape      uintptr
	strides    uintptr
	byteOffset uint64
}

// head is the part of DLManagedTensorVersioned that every version shares.
type head struct {
	major, minor uint32
	context      uintptr
	deleter      uintptr
}

// versioned is DLManagedTensorVersioned.
type versioned struct {
	head
	flags uint64
	dlTensor
}

// unversioned is DLManagedTensor, which came before version 1.0 and is still what Python gives by default.
type unversioned struct {
	dlTensor
	context uintptr
	deleter uintptr
}

type device struct{ kind, ordinal int32 }

type dataType struct {
	code, bits uint8
	lanes      uint16
}

var codes = map[dtype.DType]uint8{
	dtype.Bool: codeBool,
	dtype.I4:   codeInt, dtype.I8: codeInt, dtype.I16: codeInt, dtype.I32: codeInt, dtype.I64: codeInt,
	dtype.U4: codeUint, dtype.U8: codeUint, dtype.U16: codeUint, dtype.U32: codeUint, dtype.U64: codeUint,
	dtype.F16: codeFloat, dtype.F32: codeFloat, dtype.F64: codeFloat, dtype.BF16: codeBfloat,
	dtype.C64: codeComplex, dtype.C128: codeComplex,
	dtype.F8E4M3: codeE4M3FN, dtype.F8E5M2: codeE5M2, dtype.F4E2M1: codeE2M1FN,
	dtype.F8E4M3FNUZ: codeE4M3FNUZ, dtype.F8E5M2FNUZ: codeE5M2FNUZ, dtype.F8E8M0: codeE8M0FNU,
}

// element returns the dtype of one lane. There is one lane, or two that fill a byte.
func (d *dlTensor) element(flags uint64) (dtype.DType, error) {
	t := d.dtype
	for dt, code := range codes {
		switch {
		case code != t.code || dt.Bits() != int(t.bits):
		case dt.IsPacked() && flags&flagPadded != 0:
			return 0, fmt.Errorf("the %s elements are padded to a byte each, and only packed ones can be shared: %w", dt, view.ErrDType)
		case t.lanes == 1, t.lanes == 2 && dt.IsPacked():
			return dt, nil
		default:
			return 0, fmt.Errorf("%s has %d lanes, and vector types cannot be shared: %w", dt, t.lanes, view.ErrDType)
		}
	}
	return 0, fmt.Errorf("type code %d with %d bits has no dtype: %w", t.code, t.bits, view.ErrDType)
}

func (d device) location() (view.Location, error) {
	switch {
	case d.kind == deviceCPU:
		return view.Host, nil
	case d.kind == deviceCUDAHost:
		return view.Pinned, nil
	case d.kind != deviceCUDA && d.kind != deviceManaged:
		return 0, fmt.Errorf("device type %d is not CPU (1), CUDA (2), CUDA host (3) or CUDA managed (13): %w", d.kind, view.ErrLocation)
	case d.ordinal < 0:
		return 0, fmt.Errorf("there is no CUDA device %d: %w", d.ordinal, view.ErrLocation)
	}
	return view.Device, nil
}
