package emulated

import (
	"fmt"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/osmem"
)

const (
	deviceAlign = 256
	// hostSkew keeps callers from relying on an alignment that hardware does not promise.
	hostSkew = 16
)

// nextAddress starts far above the 57 bits of any real address space and only grows, so a stale address stays invalid.
// Bit 54 keeps it invalid on arm64 too, where the top byte is ignored.
var nextAddress uintptr = 1<<62 | 1<<54

// newAddress leaves a gap after each range, which makes an overrun an error instead of a write to the neighbour.
func newAddress(size int, align uintptr) uintptr {
	addr := (nextAddress + align - 1) &^ (align - 1)
	nextAddress = addr + uintptr(size) + deviceAlign
	return addr
}

func (c session) Alloc(size int) (uintptr, error) {
	r, err := c.allocate("cuMemAlloc", driver.Device, size)
	if err != nil {
		return 0, err
	}
	return r.base, nil
}

func (c session) AllocHost(size int) (hostPointer, error) {
	r, err := c.allocate("cuMemHostAlloc", driver.Pinned, size)
	if err != nil {
		return nil, err
	}
	return pointerTo(r.mem), nil
}

func (c *Context) allocate(call string, kind driver.Kind, size int) (*region, error) {
	r := &region{owner: c, kind: kind}
	mu.Lock()
	err := c.admit(call, Allocation)
	if err == nil {
		err = c.fits(call, r, size)
	}
	mu.Unlock()
	if err != nil {
		return nil, err
	}
	if err := r.back(size); err != nil {
		return nil, driver.Refuse(call, driver.CodeOutOfMemory, err.Error())
	}

	mu.Lock()
	defer mu.Unlock()
	// Others had the lock meanwhile.
	if err = c.usable(call); err == nil {
		err = c.fits(call, r, size)
	}
	if err != nil {
		_ = release(r) // the refusal is what the caller needs to know
		return nil, err
	}
	if kind == driver.Device {
		r.base = newAddress(size, deviceAlign)
	}
	r.add()
	return r, nil
}

func (r *region) back(size int) (err error) {
	skew := 0
	if r.kind == driver.Pinned {
		skew = hostSkew
	}
	if r.mapping, err = osmem.Map(skew + size); err != nil {
		return err
	}
	r.mem = r.mapping.Bytes()[skew : skew+size]
	if r.kind == driver.Device {
		r.poisoned = make([]bool, (size+poisonSize-1)/poisonSize)
	} else {
		r.base = uintptr(pointerTo(r.mem))
		fill(r.mem, poisonByte)
	}
	return nil
}

func (r *region) add() {
	*r.counter() += int64(len(r.mem))
	regions.insert(r)
}

func (c *Context) fits(call string, r *region, size int) error {
	if size <= 0 {
		return c.violation(call, driver.CodeInvalidValue, fmt.Sprintf("size %d", size))
	}
	if left := Capacity - *r.counter(); int64(size) > left {
		return driver.Refuse(call, driver.CodeOutOfMemory, fmt.Sprintf("%d bytes wanted, %d left", size, left))
	}
	return nil
}

func (c session) Register(p hostPointer, size int, readOnly bool) error {
	const call = "cuMemHostRegister"
	mu.Lock()
	defer mu.Unlock()
	if err := c.admit(call, Registration); err != nil {
		return err
	}
	r := &region{owner: c.Context, kind: driver.Pinned, base: uintptr(p), readOnly: readOnly}
	switch info := c.features.Get(); {
	case !info.Register:
		return driver.Refuse(call, driver.CodeUnsupported, info.WhyNoRegister)
	case c.quirks.RefuseRegister != 0:
		refusal := &driver.Error{Call: call, Code: c.quirks.RefuseRegister}
		return c.features.RegisterFailed(refusal, func() error { return refusal })
	case p == nil:
		return c.violation(call, driver.CodeInvalidValue, "nil pointer")
	case size > 0 && regions.overlap(r.base, size) != nil:
		// No violation: trying is the only way to learn that someone else has pinned part of a range.
		return &driver.Error{Call: call, Code: driver.CodeRegistered}
	}
	if err := c.fits(call, r, size); err != nil {
		return err
	}
	r.mem = bytesAt(p, size)
	r.add()
	return nil
}

func (c session) Free(addr uintptr) error { return c.free("cuMemFree", addr, driver.Device, true) }

func (c session) FreeHost(p hostPointer) error {
	return c.free("cuMemFreeHost", uintptr(p), driver.Pinned, true)
}

func (c session) Unregister(p hostPointer) error {
	return c.free("cuMemHostUnregister", uintptr(p), driver.Pinned, false)
}

func (c *Context) free(call string, addr uintptr, kind driver.Kind, allocated bool) error {
	r, err := c.withdraw(call, addr, kind, allocated)
	if err != nil {
		return err
	}
	return release(r)
}

func (c *Context) withdraw(call string, addr uintptr, kind driver.Kind, allocated bool) (*region, error) {
	mu.Lock()
	defer mu.Unlock()
	if err := c.usable(call); err != nil {
		return nil, err
	}
	r := regions.overlap(addr, 1)
	if r == nil || r.base != addr || r.kind != kind || r.pages != nil || (r.mapping != nil) != allocated {
		code := driver.CodeInvalidValue
		if !allocated {
			code = driver.CodeNotRegistered
		}
		return nil, c.violation(call, code, fmt.Sprintf("no such memory starts at %#x", addr))
	}
	if r.users > 0 || r.copying > 0 {
		return nil, c.violation(call, driver.CodeInvalidValue, fmt.Sprintf("queued work still uses the memory at %#x", addr))
	}
	regions.remove(r)
	*r.counter() -= int64(len(r.mem))
	return r, nil
}

func (c session) Available() (int64, error) {
	mu.Lock()
	defer mu.Unlock()
	if err := c.usable("cuMemGetInfo"); err != nil {
		return 0, err
	}
	return Capacity - c.counters.DeviceBytes, nil
}

func (c session) Inspect(addr uintptr) (driver.Range, error) {
	mu.Lock()
	defer mu.Unlock()
	r := regions.overlap(addr, 1)
	if err := c.usable("cuPointerGetAttributes"); err != nil || r == nil || !r.backed(int(addr-r.base), 1) {
		return driver.Range{}, err
	}
	found := driver.Range{Kind: r.kind, Context: r.owner.handle, Base: r.base, Size: len(r.mem)}
	if r.kind == driver.Device {
		found.Ordinal = r.owner.features.Get().Ordinal
	}
	return found, nil
}
