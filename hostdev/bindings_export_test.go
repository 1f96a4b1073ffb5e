package hostdev

import "github.com/tensormem/tensormem/internal/driver"

// OpenDriver opens device 0 of a driver other than the process's libcuda, such as an older variant of the stand-in.
func OpenDriver(d interface {
	Open(int) (driver.Context, error)
}) (*Device, error) {
	return open(d.Open(0))
}
