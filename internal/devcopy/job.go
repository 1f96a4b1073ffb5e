package devcopy

import (
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/plan"
)

// Op is what a Job does.
type Op uint8

// The operations.
const (
	// Copy copies the source to the destination, and converts it if the types differ or there is a Scale.
	Copy Op = iota
	// Fill sets the destination's elements to Value. It ignores the source side.
	Fill
	// Check sets Flag if a value of the source has no counterpart in the type To. It ignores the destination side.
	Check
)

// Job describes one piece of work for the kernels. Its memory is on the device, or pinned where kernels can reach that.
// Kernels check no bounds: every element must lie inside its buffer, and the destination's elements must overlap neither
// each other nor the source's. Buffers need not be aligned. Nothing keeps a Job or its slices after a call returns.
type Job struct {
	Op       Op
	Dst, Src uintptr     // the buffers, from which Plan's offsets count
	To, From dtype.DType // of 8 bits or more; copy a packed type as bytes, after Plan.Halve
	// Plan is not empty. It need not be in normal form, so that PickAxis and ScaleAxis can name its axes.
	Plan plan.Plan

	// Step k along PickAxis is at index DstIndex[k] in the destination and SrcIndex[k] in the source. A list is nil,
	// which means k itself, or as long as that axis of Plan.
	PickAxis           int
	DstIndex, SrcIndex []int

	// With a Scale or an Offset, step k along ScaleAxis gives float32(x)*Scale[k] + Offset[k], rounded after each
	// operation. Each has one value for the whole job, or is as long as that axis of Plan.
	ScaleAxis     int
	Scale, Offset []float32

	// Truncate converts floats to integers towards zero instead of to nearest even.
	Truncate bool
	// Flag is the address of an aligned uint32, or 0 for none. Check and Copy set it to 1 if a value does not fit, and
	// otherwise leave it alone. Copy writes such values as unspecified bits.
	Flag uintptr

	// Value is the bytes of the element that Fill writes.
	Value [16]byte

	// Table is the device address, a multiple of 8, of what WriteTable wrote. It is needed only if TableSize is not 0.
	Table uintptr
	// Pinned says that a side is host memory. The kernel then waits on the link, and takes few multiprocessors.
	Pinned bool
}

// Supports reports whether the kernels can copy or convert from one type to another, with a scale and offset if scaled.
func Supports(to, from dtype.DType, scaled bool) bool {
	if to.Bits() < 8 || from.Bits() < 8 {
		return false
	}
	return to.IsComplex() == from.IsComplex() && (!scaled || !to.IsComplex())
}

// channels returns the number of pairs of a scale and an offset.
func (j *Job) channels() int { return max(len(j.Scale), len(j.Offset)) }
