// Package bare is the yardstick for transfers: it makes dense pinned copies by calling the CUDA driver
// directly. The direct calls share no code with the library's binding, so all of that counts against the library.
package bare

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/ebitengine/purego"

	"github.com/tensormem/tensormem/internal/driver"
)

type function struct {
	name    string
	address uintptr
}

// caller calls the driver in the cheapest way that needs no cgo. It lives on the heap, so its fields stay where they are.
type caller struct {
	push, pop, upload, download, record, sync function

	context uintptr
	args    [4]uintptr
	popped  uintptr
}

func newCaller(context uintptr) (*caller, error) {
	c := &caller{context: context}
	for name, f := range map[string]*function{
		"cuCtxPushCurrent_v2": &c.push, "cuCtxPopCurrent_v2": &c.pop,
		"cuMemcpyHtoDAsync_v2": &c.upload, "cuMemcpyDtoHAsync_v2": &c.download,
		"cuEventRecord": &c.record, "cuStreamSynchronize": &c.sync,
	} {
		address, err := lookUp(name)
		if err != nil {
			return nil, fmt.Errorf("bare: %s: %w", name, err)
		}
		*f = function{name, address}
	}
	return c, nil
}

func (c *caller) call(f *function, args ...uintptr) error {
	result, _, _ := purego.SyscallN(f.address, c.args[:copy(c.args[:], args)]...)
	if code := int32(result); code != 0 {
		return &driver.Error{Call: f.name, Code: code}
	}
	return nil
}

// do runs calls with the context current.
func (c *caller) do(calls func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := c.call(&c.push, c.context); err != nil {
		return err
	}
	err := calls()
	if failed := c.call(&c.pop, address(&c.popped)); failed != nil {
		return cmp.Or(err, failed)
	}
	return err
}
