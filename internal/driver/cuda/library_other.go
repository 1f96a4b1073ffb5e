//go:build !linux && !windows

package cuda

import (
	"errors"
	"runtime"

	"github.com/tensormem/tensormem/internal/driver"
)

const libraryName = "the CUDA driver"

var errPlatform = errors.New("there is none for " + runtime.GOOS)

func openLibrary(string) (uintptr, error) { return 0, errPlatform }

func lookUp(uintptr, string) (uintptr, error) { return 0, errPlatform }

func invoke(uintptr, []uintptr) uintptr { return uintptr(driver.CodeUnsupported) }
