package dlpack

import (
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// nullPage is the addresses that no memory has, and that the Go runtime does not tolerate in a pointer.
const nullPage = 4096

// Import returns a tensor over the memory that a DLManagedTensorVersioned describes, in host, pinned or CUDA memory.
//
// It always takes the descriptor over. After an error the deleter has been called, as DLPack demands for a foreign major
// version. Otherwise [view.Tensor.Free] calls it, or, if a transfer or a hold still uses the memory then, a new goroutine
// does once the last has ended. A tensor that is never freed keeps the producer's memory for ever.
//
// The producer's work on the memory must have finished, or come first on the stream that uses the tensor. A descriptor does
// not say how large its allocation is, so a layout that is consistent is believed. A 4-bit type with two lanes, such as
// PyTorch's float4_e2m1fn_x2, gains a last axis of length 2.
func Import(managed unsafe.Pointer) (view.Tensor, error) {
	if managed == nil {
		return view.Tensor{}, failed("import", fmt.Errorf("the descriptor is NULL: %w", shape.ErrInvalid))
	}
	remove := deleterOf(managed)
	t, err := adopt(managed, remove)
	if err != nil {
		remove()
		return view.Tensor{}, failed("import", err)
	}
	return t, nil
}

// Delete calls a descriptor's deleter, if it has one. It is for a descriptor, ours or another library's, that no consumer
// has taken. It does nothing for nil.
func Delete(managed unsafe.Pointer) {
	if managed != nil {
		deleterOf(managed)()
	}
}

func deleterOf(managed unsafe.Pointer) func() {
	deleter, self := (*head)(managed).deleter, uintptr(managed)
	return func() {
		if deleter != 0 {
			purego.SyscallN(deleter, self)
		}
	}
}

// imported owns the block of an imported tensor.
type imported struct {
	mem.Owner
	device device
	remove func()
}

// Free runs the deleter on the goroutine that called Free, which holds no lock of ours.
func (i *imported) Free() { i.remove() }

// Reclaim may be called from inside a stream. A deleter may wait for the device or for Python's lock, so it runs elsewhere.
func (i *imported) Reclaim(bool) { go i.remove() }

func adopt(managed unsafe.Pointer, remove func()) (t view.Tensor, err error) {
	if h := (*head)(managed); h.major != majorVersion {
		return t, fmt.Errorf("DLPack version %d.%d is not %d.x: %w", h.major, h.minor, majorVersion, errors.ErrUnsupported)
	}
	d := (*descriptor)(managed)
	dt, err := d.element()
	if err != nil {
		return t, err
	}
	l, err := d.layout()
	if err != nil {
		return t, err
	}
	m, err := d.memory(dt, &l)
	if err != nil {
		return t, err
	}
	m.Release = remove
	b, err := view.NewBuffer(m)
	if err != nil {
		return t, err
	}
	block := (*mem.Ref)(&b).Block()
	block.Owner = &imported{block.Owner, d.device, remove}
	return view.FromBuffer(b, dt, l)
}

// layout places the elements so that the lowest is at position 0.
func (d *descriptor) layout() (l shape.Layout, err error) {
	if d.rank < 0 || d.rank > shape.MaxRank {
		return l, fmt.Errorf("rank %d is outside 0 to %d: %w", d.rank, shape.MaxRank, shape.ErrInvalid)
	}
	dims, err := readInts("shape", d.shape, int(d.rank))
	if err != nil {
		return l, err
	}
	var strides []int
	if d.strides != 0 { // before version 1.2, NULL means dense
		if strides, err = readInts("strides", d.strides, int(d.rank)); err != nil {
			return l, err
		}
	}
	if l, err = place(dims, strides, int(d.dtype.lanes)); err != nil {
		return l, fmt.Errorf("shape %d with strides %d: %w", dims, strides, err)
	}
	return l, nil
}

func readInts(name string, address uintptr, n int) (ints []int, err error) {
	if n == 0 {
		return nil, nil
	}
	unreadable := func() error {
		return fmt.Errorf("%s points to %#x, where there is no array of %d int64: %w", name, address, n, shape.ErrInvalid)
	}
	if address < nullPage || address%8 != 0 || address > math.MaxInt {
		return nil, unreadable()
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil { // nothing below panics but by a fault
			ints, err = nil, unreadable()
		}
	}()
	for _, x := range unsafe.Slice((*int64)(pointer(address)), n) {
		ints = append(ints, int(x))
	}
	return ints, nil
}

// memory is the bytes that l spans.
func (d *descriptor) memory(dt dtype.DType, l *shape.Layout) (m view.Memory, err error) {
	m.ReadOnly = d.flags&flagReadOnly != 0
	if m.Location, err = d.device.location(); err != nil || l.Len() == 0 {
		return m, err
	}
	_, end := l.Span()
	size, ok := dt.Size(end)
	if !ok {
		return m, fmt.Errorf("the bytes of %s%s overflow an int: %w", dt, l, shape.ErrOverflow)
	}
	before, _ := dt.Size(l.Offset())
	first := d.data + uintptr(d.byteOffset)
	lowest := first - uintptr(before)
	if d.data == 0 || first < d.data || lowest > first || lowest < nullPage || lowest+uintptr(size) < lowest {
		return m, fmt.Errorf("%s%s at data %#x plus byte_offset %d lies outside the address space: %w",
			dt, l, d.data, d.byteOffset, shape.ErrInvalid)
	}
	m.Size = size
	if m.Location == view.Device {
		m.Address = lowest
	} else {
		m.Pointer = pointer(lowest)
	}
	return m, nil
}

// pointer is for memory that the producer keeps in place until the deleter runs.
func pointer(address uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&address)) }
