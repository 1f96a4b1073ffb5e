package dlpack

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/tensormem/tensormem/shape"
)

// ErrNotDescriptor means that a pointer leads to neither form of descriptor. Nothing was called through it, so it is still its
// owner's. It matches [shape.ErrInvalid] too.
var ErrNotDescriptor = fmt.Errorf("not a DLPack descriptor: %w", shape.ErrInvalid)

// The bounds of what is plausible. They are far above anything in DLPack 1.3, and far below the halves of an address.
const (
	mostMajor      = 99
	mostMinor      = 999
	mostDeviceType = 255
	mostRank       = 1024
	endOfCode      = 1 << 48 // no function lies at or above this address
)

// descriptor is a pointer that has been found to lead to one of the two forms.
type descriptor struct {
	address   unsafe.Pointer
	versioned bool
	deleter   uintptr // may be 0
}

// recognise tells the forms apart by their first 24 bytes, which is all that a future version is sure to share:
//
//	versioned:    major, minor | manager_ctx            | deleter
//	unversioned:  data         | device_type, device_id | ndim, dtype (code, bits, lanes)
//
// Nothing can pass for both. lanes is at least 1 and lies in the top 16 bits of the third word, where those of a deleter are 0.
func recognise(managed unsafe.Pointer) (descriptor, error) {
	if managed == nil {
		return descriptor{}, fmt.Errorf("the pointer is NULL: %w", ErrNotDescriptor)
	}
	h := (*head)(managed)
	if h.major >= 1 && h.major <= mostMajor && h.minor <= mostMinor && callable(h.deleter) {
		return descriptor{managed, true, h.deleter}, nil
	}
	start := (*struct {
		data   uintptr
		device device
		rank   int32
		dtype  dataType
	})(managed)
	if start.dtype.lanes > 0 && start.dtype.bits > 0 && start.device.kind >= 1 && start.device.kind <= mostDeviceType &&
		start.rank >= 0 && start.rank <= mostRank {
		if deleter := (*unversioned)(managed).deleter; callable(deleter) {
			return descriptor{managed, false, deleter}, nil
		}
	}
	return descriptor{}, fmt.Errorf("version %d.%d with the deleter %#x is not plausible, and neither is the unversioned form: %w",
		h.major, h.minor, h.deleter, ErrNotDescriptor)
}

// callable reports whether a deleter is NULL, or where a function can be.
func callable(deleter uintptr) bool {
	return deleter == 0 || deleter >= nullPage && deleter < endOfCode
}

func (d descriptor) delete() {
	if d.deleter != 0 {
		purego.SyscallN(d.deleter, uintptr(d.address))
	}
}

// contents returns the DLTensor and the flags, unless the major version is one whose layout is not known.
func (d descriptor) contents() (t *dlTensor, flags uint64, err error) {
	if !d.versioned {
		return &(*unversioned)(d.address).dlTensor, 0, nil
	}
	if h := (*head)(d.address); h.major != majorVersion {
		return nil, 0, fmt.Errorf("DLPack version %d.%d is not %d.x: %w", h.major, h.minor, majorVersion, errors.ErrUnsupported)
	}
	v := (*versioned)(d.address)
	return &v.dlTensor, v.flags, nil
}
