package standin

import (
	"errors"
	"runtime"

	"github.com/tensormem/tensormem/internal/driver"
)

// Foreign plays another CUDA library in the process, which calls the driver without going through the binding. What it
// makes shows in the counters. It is for one goroutine at a time.
type Foreign struct {
	library         *library
	context         uintptr
	streams, memory []uintptr
}

// NewForeign starts a library on a device. It retains the primary context, or makes a context of its own.
func (c *Controls) NewForeign(ordinal int, primary bool) (*Foreign, error) {
	f := &Foreign{library: &c.library}
	if err := check("NewForeign", c.library.open(&f.context, int32(ordinal), flag(primary))); err != nil {
		return nil, err
	}
	return f, nil
}

// Handle is its CUcontext.
func (f *Foreign) Handle() uintptr { return f.context }

// Do runs work on one thread with the library's context current.
func (f *Foreign) Do(work func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := check("cuCtxPushCurrent", f.library.push(f.context)); err != nil {
		return err
	}
	defer func() {
		var popped uintptr
		if f.library.pop(&popped) != 0 || popped != f.context {
			err = errors.Join(err, errors.New("standin: the work changed the thread's current context"))
		}
	}()
	return work()
}

// NewStream makes a stream that lives until Close.
func (f *Foreign) NewStream() (driver.Stream, error) {
	const nonBlocking = 1
	var s uintptr
	if err := f.Do(func() error { return check("cuStreamCreate", f.library.newStream(&s, nonBlocking)) }); err != nil {
		return 0, err
	}
	f.streams = append(f.streams, s)
	return driver.Stream(s), nil
}

// Alloc returns device memory that lives until Close.
func (f *Foreign) Alloc(size int) (uintptr, error) {
	var addr uintptr
	if err := f.Do(func() error { return check("cuMemAlloc", f.library.alloc(&addr, size)) }); err != nil {
		return 0, err
	}
	f.memory = append(f.memory, addr)
	return addr, nil
}

// Close frees what the library made, and gives up its context. It fails if someone else has freed any of that, or if
// queued work still uses it.
func (f *Foreign) Close() error {
	err := f.Do(func() (err error) {
		for _, s := range f.streams {
			err = errors.Join(err, check("cuStreamDestroy", f.library.destroyStream(s)))
		}
		for _, addr := range f.memory {
			err = errors.Join(err, check("cuMemFree", f.library.free(addr)))
		}
		return err
	})
	return errors.Join(err, check("Close", f.library.close(f.context)))
}
