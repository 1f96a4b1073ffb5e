//go:build !linux

package bare

import (
	"errors"
	"fmt"
)

func lookUp(string) (uintptr, error) {
	return 0, fmt.Errorf("%w: it needs Linux", errors.ErrUnsupported)
}
