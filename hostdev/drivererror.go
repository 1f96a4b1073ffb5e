package hostdev

import "github.com/tensormem/tensormem/internal/driver"

// DriverError is a failed call of the driver, for [errors.As] with a pointer to it. Almost any call can report the failure of
// earlier asynchronous work.
type DriverError struct {
	Call string // the driver's function, such as "cuMemAlloc_v2"
	Code int32  // its CUresult
}

// The driver's errors become DriverErrors when errors.As asks for one.
func init() { driver.Public = func(e *driver.Error) error { return (*DriverError)(e) } }

func (e *DriverError) internal() *driver.Error {
	if e == nil {
		return new(driver.Error)
	}
	return (*driver.Error)(e)
}

// Error names the call and the code, and says what the code means.
func (e *DriverError) Error() string { return e.internal().Error() }

// Is reports whether the code means target, such as [ErrNoDevice] or [ErrLost].
func (e *DriverError) Is(target error) bool { return e.internal().Is(target) }

// Sticky reports whether every later call will fail too, so that only a new process recovers.
func (e *DriverError) Sticky() bool { return e.internal().Sticky() }
