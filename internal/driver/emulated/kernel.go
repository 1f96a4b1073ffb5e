package emulated

import (
	"fmt"

	"github.com/tensormem/tensormem/internal/plan"
	"github.com/tensormem/tensormem/internal/race"
)

const flagSize = 4

// run carries out a launch whose sides start at dst and src. It fails if the kernel would leave its memory.
func (k *launch) run(dst, src place) error {
	j := &k.job
	k.decoder.Decode(j, &k.Launch, unseen(k.table.bytes()))

	written, read := j.Task, j.Task
	written.Plan.Swap()
	written.SrcIndex, written.From = j.DstIndex, j.To
	dstStart, err := dst.cover(&written)
	if err != nil {
		return err
	}
	srcStart, err := src.cover(&read)
	if err != nil {
		return err
	}
	j.Plan.Dst += dstStart
	j.Plan.Src += srcStart
	written.Plan.Src = j.Plan.Dst

	to, from := dst.all(), src.all()
	if race.Enabled && src.pinned() {
		from = unseen(from)
	}
	if race.Enabled && dst.pinned() {
		to = make([]byte, len(to))
	}
	flagged, err := j.RunOnHost(to, from)
	if err != nil {
		return err
	}
	if race.Enabled && dst.pinned() {
		eachRange(&written, 0, func(lo, hi int) { dma(dst.all()[lo:hi], to[lo:hi]) })
	}
	if flagged {
		dma(k.flag.bytes(), flagSet)
	}
	if k.wrong && dst.region != nil {
		dst.all()[0] ^= 1
	}
	return nil
}

var flagSet = []byte{1, 0, 0, 0}

// all returns the memory of p, if any.
func (p *place) all() []byte {
	if p.region == nil {
		return nil
	}
	return p.region.mem[p.offset : p.offset+p.span]
}

// bytes is all for memory that has not been poisoned yet.
func (p *place) bytes() []byte {
	if p.region != nil {
		p.region.poison(p.offset, p.span)
	}
	return p.all()
}

// unseen returns b, or in race builds a copy. Like DMA, a kernel's access to host memory is hidden from the race detector.
func unseen(b []byte) []byte {
	if !race.Enabled {
		return b
	}
	private := make([]byte, len(b))
	dma(private, b)
	return private
}

// cover widens p, which is the origin of t's source side, to all that the side spans, and readies that memory. It returns
// the origin as an offset into p, in elements.
func (p *place) cover(t *plan.Task) (origin int, err error) {
	r := p.region
	if r == nil {
		return 0, nil
	}
	lo, hi := t.SourceSpan()
	size, first := t.From.Bits()/8, p.offset
	p.offset, p.span = first+lo*size, (hi-lo)*size
	if p.offset < 0 || p.span > len(r.mem)-p.offset {
		return 0, fmt.Errorf("a kernel reaches bytes %d to %d of memory that has %d", p.offset, p.offset+p.span, len(r.mem))
	}
	const sparse = 64 << 20 // a larger span may be mostly gaps, which should cost no RAM
	if r.pages == nil && p.span <= sparse {
		r.poison(p.offset, p.span)
		return -lo, nil
	}
	eachRange(t, poisonSize, func(lo, hi int) {
		mu.Lock()
		backed := r.backed(first+lo, hi-lo)
		mu.Unlock()
		if !backed {
			err = fmt.Errorf("a kernel reaches %#x, where no memory is mapped", r.base+uintptr(first+lo))
			return
		}
		r.poison(first+lo, hi-lo)
	})
	return -lo, err
}

// eachRange visits ranges of bytes that cover t's source side. They leave out every gap of more than gap bytes.
func eachRange(t *plan.Task, gap int, visit func(lo, hi int)) {
	size, steps := t.From.Bits()/8, max(len(t.SrcIndex), 1)
	p := t.Plan
	if t.SrcIndex != nil {
		p.Axes[t.PickAxis].Len = 1
	}
	p.OrderBySource()
	outer, reach := p.Rank, 1
	for outer > 0 && (p.Axes[outer-1].Src-reach)*size <= gap {
		outer--
		reach += (p.Axes[outer].Len - 1) * p.Axes[outer].Src
	}
	for k := range steps {
		shift := 0
		if t.SrcIndex != nil {
			shift = t.SrcIndex[k] * t.Plan.Axes[t.PickAxis].Src
		}
		p.Each(outer, func(_, start int) bool {
			visit((start+shift)*size, (start+shift+reach)*size)
			return true
		})
	}
}
