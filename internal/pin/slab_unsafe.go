package pin

import (
	"errors"
	"unsafe"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/osmem"
)

// Slab maps size bytes and has lock lock them. They are unlocked before they are unmapped.
func Slab(size int, lock func(b []byte) (unlock func() error, err error)) (arena.Slab, error) {
	m, err := osmem.Map(size)
	if err != nil {
		return arena.Slab{}, err
	}
	b := m.Bytes()
	unlock, err := lock(b)
	if err != nil {
		return arena.Slab{}, errors.Join(err, m.Release())
	}
	release := func() error {
		if unlock != nil {
			if err := unlock(); err != nil {
				return err
			}
			unlock = nil // Release is tried again if the unmapping fails
		}
		return m.Release()
	}
	return arena.Slab{Pointer: unsafe.Pointer(unsafe.SliceData(b)), Release: release}, nil
}
