package hostcopy

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/internal/plan"
	"github.com/tensormem/tensormem/internal/race"
)

// Sizes in bytes.
const (
	line        = 64        // of the cache
	scratchSize = 16 << 10  // of a tile
	smallSize   = 64 << 10  // of a dense copy too short to gain from anything but memmove
	pieceSize   = 256 << 10 // the most written by one call of assembly, which cannot be preempted
	streamSize  = 2 << 20   // of a destination that would only flush a core's caches on its way through them

	streamFillSize = 16 << 20 // the same for a fill, which has no source to compete with
)

type operation uint8

const (
	copying operation = iota
	converting
	checking
)

// job is all that a call needs besides its plan.
type job struct {
	mover
	op               operation
	to, from         dtype.DType
	dst, src         *byte
	dstBits, srcBits int // of an element; dstBits is 0 in a check
}

// start chooses the kernels and the threads for p, and runs it.
func (j *job) start(p *plan.Plan) error {
	n := p.Len()
	large := streamSize
	if p.Axes[p.Rank-1].Src == 0 {
		large = streamFillSize
	}
	j.mover = mover{level: best, stream: j.op != checking && n/8 >= large/j.dstBits}
	if race.Enabled {
		// One thread, since handing work over would order callers that have nothing to do with each other.
		j.announce(p)
	} else if want := n / (8 * shareSize / (j.dstBits + j.srcBits)); want > 1 && j.dstBits != 4 {
		// A packed destination stays on one thread, since a cut could fall inside a byte.
		return j.share(p, want)
	}
	return j.run(p)
}

// run does p on this goroutine.
func (j *job) run(p *plan.Plan) (err error) {
	defer catch(debug.SetPanicOnFault(true), &err)
	switch j.op {
	case copying:
		j.copy(j.dst, j.src, p, j.dstBits/8)
	case converting:
		j.convert(p)
	case checking:
		return j.check(p)
	}
	j.finish()
	return nil
}

// copySmall copies or fills one dense run, without the cost of choosing a kernel.
func copySmall(dst, src *byte, a *plan.Axis, size int) (err error) {
	defer catch(debug.SetPanicOnFault(true), &err)
	if a.Src == 0 {
		fillBytes(dst, repeat(src, size), a.Len*size)
	} else {
		move(dst, src, a.Len*size)
	}
	return nil
}

// catch restores the goroutine's setting, and turns a fault at an address into an error. Other panics go on.
func catch(panicOnFault bool, err *error) {
	const causes = "the memory is unmapped or protected, or its file was truncated"
	debug.SetPanicOnFault(panicOnFault)
	switch r := recover().(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = fmt.Errorf("%w at address %#x: %s", ErrFault, r.Addr(), causes)
	case runtime.Error:
		// The runtime gives no address for a fault in the first page, which is where emulators report a bus error.
		if !strings.Contains(r.Error(), "invalid memory address") {
			panic(r)
		}
		*err = fmt.Errorf("%w: %s", ErrFault, causes)
	default:
		panic(r)
	}
}

// announce tells the race detector what the job touches. It cannot see into assembly, and is kept out of the
// hottest twins for speed.
func (j *job) announce(p *plan.Plan) {
	q := sourceOrder(p)
	eachRun(j.src, &q, j.srcBits, race.Read)
	if j.op != checking {
		eachRun(j.dst, p, j.dstBits, race.Write)
	}
}

// eachRun visits the dense runs of p's destination side, as bytes.
func eachRun(buffer *byte, p *plan.Plan, bits int, visit func(start pointer, size int)) {
	outer, n := p.Rank, 1
	for outer > 0 && p.Axes[outer-1].Dst == n {
		outer--
		n *= p.Axes[outer].Len
	}
	p.Each(outer, func(first, _ int) bool {
		lo, hi := first*bits/8, ((first+n)*bits+7)/8
		visit(pointer(at(buffer, lo)), hi-lo)
		return true
	})
}

// sourceOrder returns the plan that has p's source on both sides, without the axes that only repeat it.
func sourceOrder(p *plan.Plan) plan.Plan {
	q := plan.Plan{Dst: p.Src, Src: p.Src}
	for _, a := range p.Axes[:p.Rank] {
		if a.Src != 0 {
			q.Axes[q.Rank] = plan.Axis{Len: a.Len, Dst: a.Src, Src: a.Src}
			q.Rank++
		}
	}
	q.Normalize()
	return q
}
