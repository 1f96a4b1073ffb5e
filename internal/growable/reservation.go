package growable

import (
	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/internal/osmem"
)

// Reservation is a range of addresses, with memory behind the first part. One goroutine at a time uses it.
type Reservation interface {
	Region() mem.Region
	// Unit is the step, in bytes, by which memory comes and goes. The range is a whole number of them.
	Unit() int
	// Commit adds memory from byte lo, where it ends now, up to byte hi: all of it, or none. Host memory reads as zero, and
	// device memory as anything.
	Commit(lo, hi int) error
	// Decommit takes memory away from byte hi, where it ends now, down to byte lo, and returns where it ends afterwards.
	Decommit(lo, hi int) (end int, err error)
	// Release gives back the addresses, once they have no memory.
	Release() error
}

// Reserver is a source of an arena's slabs that can make reservations too.
type Reserver interface {
	// ReserveAddresses returns a reservation of at least size bytes, which is positive.
	ReserveAddresses(size int) (Reservation, error)
}

// RoundUp rounds size up to a multiple of unit. Sizes here are at most MaxSize, so that it cannot overflow.
func RoundUp(size, unit int) int { return (size + unit - 1) / unit * unit }

// MaxSize is more than any address space has.
const MaxSize = 1 << 60

// Host reserves the process's own addresses.
type Host struct{}

// hostUnit is larger than most pages, so that growing row by row makes few system calls.
var hostUnit = max(64<<10, osmem.PageSize)

// ReserveAddresses implements Reserver.
func (Host) ReserveAddresses(size int) (Reservation, error) {
	m, err := osmem.Reserve(RoundUp(size, hostUnit))
	if err != nil {
		return nil, err
	}
	return hostReservation{m}, nil
}

type hostReservation struct{ *osmem.Mapping }

func (r hostReservation) Region() mem.Region {
	return mem.Region{Location: mem.Host, Pointer: pointerTo(r.Bytes())}
}

func (hostReservation) Unit() int { return hostUnit }

func (r hostReservation) Decommit(lo, hi int) (int, error) {
	if err := r.Mapping.Decommit(lo, hi); err != nil {
		return hi, err
	}
	return lo, nil
}
