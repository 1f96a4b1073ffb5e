package plan

// Boxes is a plan as the calls of a copy engine, which moves planes of rows of bytes. All its numbers are in bytes.
type Boxes struct {
	Width        int
	Rows, Planes Axis // Len is 1 where the box has no such axis
	Loops        Plan // one call for each pass through all its axes, of which there may be none
}

// Limits says which boxes an engine takes.
type Limits struct {
	MaxPitch int
	Planes   bool
}

// shortRun is the most elements that an engine moves one by one in clearly less time than a call takes.
const shortRun = 256

// Boxes sets b to the fewest calls that carry out a normal plan, whose elements have size bytes. An engine steps only
// forwards, from one row past the last and from one plane to the next by whole rows.
func (p *Plan) Boxes(b *Boxes, size int, limits Limits) {
	run := p.Axes[p.Rank-1]
	if run.Dst != 1 || run.Src != 1 {
		p.boxes(b, size, 1, p.Rank, limits)
		return
	}
	p.boxes(b, size, run.Len, p.Rank-1, limits)
	// Runs that overlap in the source, as sliding windows do, cannot be rows. Their elements can.
	if calls := b.Calls(); calls > run.Len && run.Len <= shortRun {
		if p.boxes(b, size, 1, p.Rank, limits); b.Calls() >= calls {
			p.boxes(b, size, run.Len, p.Rank-1, limits)
		}
	}
}

// boxes is Boxes for rows of width elements, which the first outer axes step through.
func (p *Plan) boxes(b *Boxes, size, width, outer int, limits Limits) {
	axes := p.Axes[:outer]
	b.Width, b.Rows, b.Planes = width*size, Axis{Len: 1}, Axis{Len: 1}
	rows, planes, most := -1, -1, 1
	for r, row := range axes {
		if min(row.Dst, row.Src)*size < b.Width || max(row.Dst, row.Src)*size > limits.MaxPitch {
			continue
		}
		if row.Len >= most {
			rows, planes, most = r, -1, row.Len
		}
		for q, plane := range axes {
			if limits.Planes && row.Len*plane.Len >= most && stacks(plane.Dst, row.Dst, row.Len) && stacks(plane.Src, row.Src, row.Len) {
				rows, planes, most = r, q, row.Len*plane.Len
			}
		}
	}
	b.Loops.Rank, b.Loops.Dst, b.Loops.Src = 0, p.Dst*size, p.Src*size
	for k, a := range axes {
		a.Dst, a.Src = a.Dst*size, a.Src*size
		switch k {
		case rows:
			b.Rows = a
		case planes:
			b.Planes = a
		default:
			b.Loops.Axes[b.Loops.Rank] = a
			b.Loops.Rank++
		}
	}
}

func stacks(plane, pitch, rows int) bool { return plane%pitch == 0 && plane/pitch >= rows }

// Calls is the number of boxes.
func (b *Boxes) Calls() int { return b.Loops.Len() }

// OrderBySource is Normalize with the roles exchanged: the source's strides fall, and are not negative.
func (p *Plan) OrderBySource() {
	p.Swap()
	p.Normalize()
	p.Swap()
}
