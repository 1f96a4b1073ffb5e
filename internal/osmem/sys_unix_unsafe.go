//go:build linux || darwin

package osmem

import (
	"errors"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	readWrite = unix.PROT_READ | unix.PROT_WRITE
	anonymous = unix.MAP_PRIVATE | unix.MAP_ANON
)

func pointer(b []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(b)) }

func mmap(fd, size, prot, flags int) ([]byte, error) {
	p, err := unix.MmapPtr(fd, 0, nil, uintptr(size), prot, flags)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(p), size), nil
}

func sysMap(size int) ([]byte, error) { return mmap(-1, size, readWrite, anonymous) }

func sysReserve(size int) ([]byte, error) { return mmap(-1, size, unix.PROT_NONE, anonymous) }

func sysCommit(b []byte) error { return unix.Mprotect(b, readWrite) }

func sysDecommit(b []byte) error { return replacePages(b, unix.PROT_NONE) }

func sysDiscard(b []byte) error {
	if sysDropPages(b) {
		return nil
	}
	return replacePages(b, readWrite)
}

func sysRestore([]byte) error { return nil }

// replacePages maps fresh pages over b in one step, so nobody else can take the addresses.
func replacePages(b []byte, prot int) error {
	_, err := unix.MmapPtr(-1, 0, pointer(b), uintptr(len(b)), prot, anonymous|unix.MAP_FIXED)
	return err
}

// sysMapFile prefers a shared mapping, since pinning a private one copies its pages. FUSE mounts with direct I/O refuse it.
func sysMapFile(fd uintptr, size int) ([]byte, error) {
	b, err := mmap(int(fd), roundUp(size, PageSize), unix.PROT_READ, unix.MAP_SHARED)
	if errors.Is(err, unix.ENODEV) {
		return mmap(int(fd), roundUp(size, PageSize), unix.PROT_READ, unix.MAP_PRIVATE)
	}
	return b, err
}

func sysUnmap(b []byte) error { return unix.MunmapPtr(pointer(b), uintptr(len(b))) }

func sysRetire(b []byte) (reserved bool, err error) {
	if sysDecommit(b) != nil {
		// At the limit on mappings or addresses, only unmapping still works.
		return false, sysUnmap(b)
	}
	return true, nil
}

func sysRetireFile(b []byte) (reserved bool, err error) { return sysRetire(b) }

func sysProtect(b []byte, accessible bool) error {
	if accessible {
		return unix.Mprotect(b, readWrite)
	}
	return unix.Mprotect(b, unix.PROT_NONE)
}

func sysLock(b []byte) error {
	err := unix.Mlock(b)
	if err != nil {
		_ = unix.Munlock(b) // A failure part-way leaves the range marked as locked.
	}
	return err
}

func sysUnlock(b []byte) error { return unix.Munlock(b) }

func sysEvict(b []byte) { _ = unix.Madvise(b, unix.MADV_DONTNEED) }

// isNoMemory counts EAGAIN, which mmap returns at the lock limit after mlockall.
func isNoMemory(err error) bool { return errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.EAGAIN) }

// softLimit returns math.MaxInt64 where a resource has no limit.
func softLimit(resource int) int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(resource, &limit) != nil {
		return math.MaxInt64
	}
	return int64(min(limit.Cur, math.MaxInt64))
}

func sysAddressLimit() int64 { return softLimit(unix.RLIMIT_AS) }

func sysLockLimit() (bytes int64, limited bool) {
	bytes = softLimit(unix.RLIMIT_MEMLOCK)
	return bytes, bytes != math.MaxInt64 && !exemptFromLockLimit()
}

func lockAdvice() string {
	limit := softLimit(unix.RLIMIT_MEMLOCK)
	if limit == math.MaxInt64 {
		return "RLIMIT_MEMLOCK (ulimit -l) is unlimited, so the system is short of memory that it can lock"
	}
	return "RLIMIT_MEMLOCK is " + sizeText(limit) + ": raise it with `ulimit -l unlimited`, " +
		"LimitMEMLOCK=infinity in a systemd unit, or `docker run --ulimit memlock=-1`"
}
