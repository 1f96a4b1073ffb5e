package devcopy

import (
	"encoding/binary"
	"math"
)

// A job's table is 64-bit entries: the byte offsets for DstIndex, those for SrcIndex, and then a scale (low half) and an
// offset (high half) for each channel.
const entrySize = 8

// inlineEntries is the longest table that travels in the kernel's arguments.
const inlineEntries = 128

func (j *Job) entries() int { return len(j.DstIndex) + len(j.SrcIndex) + len(j.Scale) }

// TableSize returns the bytes of device memory that j's index lists, scales and offsets need. It is 0 when they are few
// enough to travel with the launch.
func (j *Job) TableSize() int {
	if n := j.entries(); n > inlineEntries {
		return n * entrySize
	}
	return 0
}

// WriteTable fills the first TableSize bytes of b. The caller copies them to Job.Table before the launch, in stream order.
// They depend on the lists, the types and the strides of PickAxis, but not on Op, so a Check and a Copy can share them.
func (j *Job) WriteTable(b []byte) {
	if j.TableSize() > 0 {
		j.encodeTable(b)
	}
}

func (j *Job) encodeTable(b []byte) {
	b = encodeOffsets(b, j.DstIndex, j.Plan.Axes[j.PickAxis].Dst*j.To.Bits()/8)
	b = encodeOffsets(b, j.SrcIndex, j.Plan.Axes[j.PickAxis].Src*j.From.Bits()/8)
	for c, scale := range j.Scale {
		binary.LittleEndian.PutUint32(b[c*entrySize:], math.Float32bits(scale))
		binary.LittleEndian.PutUint32(b[c*entrySize+4:], math.Float32bits(j.Offset[c]))
	}
}

// encodeOffsets writes each index times stride to b, and returns the rest of b.
func encodeOffsets(b []byte, indices []int, stride int) []byte {
	for k, index := range indices {
		binary.LittleEndian.PutUint64(b[k*entrySize:], uint64(index*stride))
	}
	return b[len(indices)*entrySize:]
}
