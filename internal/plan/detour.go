package plan

import "math"

// shortAxis is the longest axis that is reversed in one pass.
const shortAxis = 16

// Detour carries out a plan by way of a temporary, all of the source being read before anything is written.
//
// A copy engine steps only forwards, so reversing n steps takes it n calls. But reversing the order of a blocks, and then the b
// steps inside each, reverses a*b steps in a+b calls. So a reversed axis is padded to such a product in the temporary, and
// each pass copies one half of the temporary to the other.
type Detour struct {
	// In copies the source, forwards and without its repeats, to the temporary. Out copies that to the destination.
	In, Out Plan

	half   int // elements
	passes int
	pass   [2 * MaxRank]struct{ steps, stride int }
}

// Make sets d to the detour for a normal plan.
func (d *Detour) Make(p *Plan) {
	d.In, d.Out, d.half, d.passes = *p, *p, 1, 0
	d.In.Dst, d.Out.Src = 0, 0
	for k := p.Rank - 1; k >= 0; k-- {
		in, n, stride := &d.In.Axes[k], p.Axes[k].Len, d.half
		if in.Src == 0 {
			in.Len = 1
			continue
		}
		in.Dst, d.Out.Axes[k].Src = stride, stride
		if in.Src < 0 {
			d.In.Src += (n - 1) * in.Src
			in.Src = -in.Src
			n = d.reverse(n, stride)
			d.Out.Src += (n - in.Len) * stride // the padding ends up in front
		}
		d.half *= n
	}
	d.Out.Src += d.passes % 2 * d.half
	d.In.Normalize()
	d.Out.Normalize()
}

// reverse adds the passes for an axis of the temporary, and returns its length with the padding.
func (d *Detour) reverse(n, stride int) int {
	inner := 1
	if n > shortAxis {
		inner = int(math.Sqrt(float64(n)))
		d.add(inner, stride)
	}
	blocks := (n-1)/inner + 1
	d.add(blocks, inner*stride)
	return blocks * inner
}

func (d *Detour) add(steps, stride int) {
	d.pass[d.passes].steps, d.pass[d.passes].stride = steps, stride
	d.passes++
}

// Room is the number of elements in the temporary.
func (d *Detour) Room() int { return d.half * min(1+d.passes, 2) }

// Passes is the number of copies within the temporary, which come between In and Out.
func (d *Detour) Passes() int { return d.passes }

// Pass sets p to one of them, in normal form.
func (d *Detour) Pass(k int, p *Plan) {
	steps, stride := d.pass[k].steps, d.pass[k].stride
	block := steps * stride
	p.Rank, p.Dst, p.Src = 3, (k+1)%2*d.half, k%2*d.half+block-stride
	p.Axes[0], p.Axes[1], p.Axes[2] = Axis{d.half / block, block, block}, Axis{steps, stride, -stride}, Axis{stride, 1, 1}
	p.Normalize()
}

// Unpitched multiplies the lengths of the axes along which the source runs backwards, and of those where it stands still.
func (p *Plan) Unpitched() (backwards, still int) {
	backwards, still = 1, 1
	for _, a := range p.Axes[:p.Rank] {
		switch {
		case a.Src < 0:
			backwards *= a.Len
		case a.Src == 0:
			still *= a.Len
		}
	}
	return backwards, still
}
