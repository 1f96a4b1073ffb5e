//go:build !race

package race

import (
	"unsafe"
)

// Enabled reports whether the race detector is built in.
const Enabled = false

// Read does nothing without the detector.
func Read(unsafe.Pointer, int) {}

// Write does nothing without the detector.
func Write(unsafe.Pointer, int) {}

// Hide does nothing without the detector.
func Hide() {}

// Show does nothing without the detector.
func Show() {}

// Release does nothing without the detector.
func Release(unsafe.Pointer) {}

// Acquire does nothing without the detector.
func Acquire(unsafe.Pointer) {}
