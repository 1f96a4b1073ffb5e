package devcopy

import (
	"unsafe"

	"github.com/tensormem/tensormem/internal/driver"
)

// This fails to compile if args outgrows a launch.
const _ = unsafe.Sizeof(driver.Args{}) - unsafe.Sizeof(args{})

// argsOf returns the parameter of l. args holds no pointers, and needs no more alignment than driver.Args has.
func argsOf(l *driver.Launch) *args { return (*args)(unsafe.Pointer(&l.Args)) }

// start returns the address of a buffer, as hostcopy takes it.
func start(b []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(b)) }
