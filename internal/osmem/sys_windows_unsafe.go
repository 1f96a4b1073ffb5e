//go:build windows

package osmem

import (
	"errors"
	"math"
	"sync"
	"unsafe"

	"golang.org/x/sys/windows"
)

// bytesAt forms a slice over memory that the Go runtime does not manage.
func bytesAt(addr uintptr, size int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, addr)), size)
}

func virtualAlloc(addr uintptr, size int, kind uint32) ([]byte, error) {
	addr, err := windows.VirtualAlloc(addr, uintptr(size), kind, windows.PAGE_READWRITE)
	if err != nil {
		return nil, err
	}
	return bytesAt(addr, size), nil
}

func sysMap(size int) ([]byte, error) {
	return virtualAlloc(0, size, windows.MEM_RESERVE|windows.MEM_COMMIT)
}

func sysReserve(size int) ([]byte, error) { return virtualAlloc(0, size, windows.MEM_RESERVE) }

func sysCommit(b []byte) error {
	_, err := virtualAlloc(address(b), len(b), windows.MEM_COMMIT)
	return err
}

func sysDecommit(b []byte) error {
	return windows.VirtualFree(address(b), uintptr(len(b)), windows.MEM_DECOMMIT)
}

func sysDiscard(b []byte) error { return sysDecommit(b) }

func sysRestore(b []byte) error { return sysCommit(b) }

func sysMapFile(fd uintptr, size int) ([]byte, error) {
	section, err := windows.CreateFileMapping(windows.Handle(fd), nil, windows.PAGE_READONLY, 0, 0, nil)
	if err != nil {
		return nil, err
	}
	addr, err := windows.MapViewOfFile(section, windows.FILE_MAP_READ, 0, 0, uintptr(size))
	_ = windows.CloseHandle(section) // The view keeps the section alive.
	if err != nil {
		return nil, err
	}
	return bytesAt(addr, roundUp(size, PageSize)), nil
}

func sysUnmap(b []byte) error { return windows.VirtualFree(address(b), 0, windows.MEM_RELEASE) }

func sysRetire(b []byte) (reserved bool, err error) { return true, sysDecommit(b) }

// sysRetireFile cannot replace a view in one step, so another thread may win
// the addresses.
func sysRetireFile(b []byte) (reserved bool, err error) {
	if err := windows.UnmapViewOfFile(address(b)); err != nil {
		return false, err
	}
	_, lost := windows.VirtualAlloc(address(b), uintptr(len(b)), windows.MEM_RESERVE, windows.PAGE_NOACCESS)
	return lost == nil, nil
}

// sysProtect goes region by region: one call cannot span two reservations,
// which a race build's heap pages may do.
func sysProtect(b []byte, accessible bool) error {
	mode := uint32(windows.PAGE_NOACCESS)
	if accessible {
		mode = windows.PAGE_READWRITE
	}
	for len(b) > 0 {
		var region windows.MemoryBasicInformation
		if err := windows.VirtualQuery(address(b), &region, unsafe.Sizeof(region)); err != nil {
			return err
		}
		size := min(uintptr(len(b)), region.RegionSize)
		var old uint32
		if err := windows.VirtualProtect(address(b), size, mode, &old); err != nil {
			return err
		}
		b = b[size:]
	}
	return nil
}

var workingSet sync.Mutex

// resizeWorkingSet moves both bounds of the working set by delta bytes. A
// process can lock only what fits in the lower one.
func resizeWorkingSet(delta int) error {
	workingSet.Lock()
	defer workingSet.Unlock()
	var lo, hi uintptr
	var flags uint32
	windows.GetProcessWorkingSetSizeEx(windows.CurrentProcess(), &lo, &hi, &flags)
	return windows.SetProcessWorkingSetSizeEx(windows.CurrentProcess(), lo+uintptr(delta), hi+uintptr(delta), flags)
}

func sysLock(b []byte) error {
	if err := resizeWorkingSet(len(b)); err != nil {
		return err
	}
	err := windows.VirtualLock(address(b), uintptr(len(b)))
	if err != nil {
		_ = resizeWorkingSet(-len(b)) // A larger working set is harmless.
	}
	return err
}

func sysUnlock(b []byte) error {
	if err := windows.VirtualUnlock(address(b), uintptr(len(b))); err != nil {
		return err
	}
	_ = resizeWorkingSet(-len(b)) // A larger working set is harmless.
	return nil
}

// sysEvict relies on VirtualUnlock taking pages that are not locked out of the
// working set, which it reports as an error.
func sysEvict(b []byte) { _ = windows.VirtualUnlock(address(b), uintptr(len(b))) }

// isNoMemory counts ERROR_INVALID_PARAMETER, the answer to a size beyond the address space.
func isNoMemory(err error) bool {
	return errors.Is(err, windows.ERROR_NOT_ENOUGH_MEMORY) || errors.Is(err, windows.ERROR_OUTOFMEMORY) ||
		errors.Is(err, windows.ERROR_COMMITMENT_LIMIT) || errors.Is(err, windows.ERROR_INVALID_PARAMETER)
}

func sysAddressLimit() int64 { return math.MaxInt64 }

func sysLockLimit() (bytes int64, limited bool) { return math.MaxInt64, false }

func lockAdvice() string {
	return "the working set cannot grow: free some RAM, or grant the right \"Increase a process working set\""
}
