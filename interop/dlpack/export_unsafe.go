package dlpack

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// exported is all that a consumer can reach. It has no Go pointer in it, so cgo's checks let it pass.
type exported struct {
	descriptor
	dims, steps [shape.MaxRank]int64
}

// loans maps the address of each descriptor whose deleter has not run to the function that ends its pins and its hold.
var loans sync.Map

// deleter serves every descriptor, since a process can make only so many callbacks and never gets one back. Windows wants a
// callback to have a result.
var deleter = sync.OnceValue(func() uintptr {
	return purego.NewCallback(func(self uintptr) uintptr {
		if end, live := loans.LoadAndDelete(self); live {
			end.(func())()
		}
		return 0
	})
})

// Export returns a DLManagedTensorVersioned over t's own memory, once the transfers that conflict with a use of t have ended.
//
// The descriptor and the memory stay valid until the deleter is called, from any thread, even if t is freed, its scope
// reset or its allocator closed meanwhile. Go memory is pinned for as long. If no consumer takes the descriptor, call [Delete].
// After an error nothing is held.
//
// It refuses the memory of an emulated device, and an address that is misaligned for the dtype. A read-only tensor is
// flagged so, which a consumer may ignore.
func Export(t view.Tensor, options ...Option) (managed unsafe.Pointer, err error) {
	release, err := t.Hold()
	if err != nil {
		return nil, failed("export", err)
	}
	e := new(exported)
	data, err := e.describe(t, merge(options))
	if err != nil {
		release()
		return nil, failed(fmt.Sprintf("export %s%s", t.DType(), t.Shape()), err)
	}
	pinner := new(runtime.Pinner)
	pinner.Pin(e)
	if data != nil {
		pinner.Pin(data) // all of its Go object, or nothing if it is in none
	}
	managed = unsafe.Pointer(e)
	loans.Store(uintptr(managed), func() {
		pinner.Unpin()
		release()
	})
	return managed, nil
}

// describe fills e in from a held tensor, and returns the host memory that e names.
func (e *exported) describe(t view.Tensor, options Option) (data unsafe.Pointer, err error) {
	code, known := codes[t.DType()]
	if !known {
		return nil, fmt.Errorf("DLPack has no such type: %w", view.ErrDType)
	}
	if e.device, err = locate(t, options); err != nil {
		return nil, err
	}
	// data is the first element and byte_offset stays 0, which is the only form that every consumer reads.
	if e.data, err = t.Address(); err != nil {
		return nil, err
	}
	if align := uintptr(t.DType().Align()); e.data%align != 0 {
		return nil, fmt.Errorf("address %#x is no multiple of %d, as consumers assume: %w", e.data, align, view.ErrAlignment)
	}
	if t.IsReadOnly() {
		e.flags = flagReadOnly
	}
	l := t.Layout()
	spell(&l, &e.dims, &e.steps)
	if options.torch && slices.Min(e.steps[:]) < 0 {
		return nil, fmt.Errorf("PyTorch cannot take the negative stride in %d: %w", t.Strides(), shape.ErrNeedsCopy)
	}
	e.head = head{major: majorVersion, minor: minorVersion, deleter: deleter()}
	e.rank, e.dtype = int32(l.Rank()), dataType{code, uint8(t.DType().Bits()), 1}
	e.shape, e.strides = uintptr(unsafe.Pointer(&e.dims)), uintptr(unsafe.Pointer(&e.steps))
	if t.Location() == view.Device {
		return nil, t.Wait()
	}
	return t.Pointer()
}
