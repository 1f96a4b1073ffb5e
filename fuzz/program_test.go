package fuzz

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/view"
)

// side is the length of both axes of a program's tensors.
const side = 4

// FuzzProgram runs async transfers, frees and checked accesses over streams that are held and released, and compares them
// with a model in which each call finishes at once. Calls that must not wait are made while the holds last.
func FuzzProgram(f *testing.F) {
	r := newRig(f)
	onTapes(f, 256, func(t *testing.T, tape *model.Tape) {
		p := program{rig: r, t: t, pick: tape.Pick}
		for _, where := range []view.Location{view.Device, view.Pinned, view.Device, view.Pinned, view.Host} {
			p.slots = append(p.slots, p.allocate(where))
		}
		defer p.finish()
		for len(*tape) > 0 {
			model.One(p.pick, p.copy, p.hold, p.copy, p.read, p.copy, p.write, p.copy, p.replace, p.zero, p.copy, p.read, p.sync)()
		}
		p.release()
		for _, s := range p.slots {
			require.Equal(t, s.want, contents(t, r.streams[0], s.view.Tensor()))
		}
	})
}

type program struct {
	*rig
	t     *testing.T
	pick  model.Pick
	slots []*slot
	holds []func()
}

// slot is one allocation, and what the model says it holds.
type slot struct {
	view view.View[byte]
	want []byte
	uses []use // by transfers that may not have finished
}

type use struct {
	lo, hi int
	write  bool
}

// part is a view of a slot.
type part struct {
	*slot
	view view.View[byte]
	list model.List
}

func (p *program) allocate(where view.Location) *slot {
	s := &slot{want: make([]byte, side*side)}
	p.call(false, func() (err error) {
		s.view, err = view.New[byte](p.memory[where], side, side)
		return err
	})
	return s
}

// call runs f. If f may wait, the holds end soon after it starts, which is too late for an f that should wait and does not.
func (p *program) call(mayWait bool, f func() error) {
	holds, delay := p.holds, time.Minute
	if mayWait {
		p.holds, delay = nil, 20*time.Microsecond
	}
	timer := time.AfterFunc(delay, func() {
		for _, release := range holds {
			release()
		}
	})
	require.NoError(p.t, f())
	require.True(p.t, mayWait || timer.Stop(), "a call waited for work that it does not conflict with")
}

func (p *program) stream() *hostdev.Stream { return model.One(p.pick, p.streams[:]...) }

func (p *program) hold() { p.holds = append(p.holds, p.device.Emulator().Hold(p.stream())) }

func (p *program) release() {
	for _, release := range p.holds {
		release()
	}
	p.holds = nil
}

func (p *program) sync() {
	if !p.pick.Rarely(3) {
		if len(p.holds) > 0 {
			p.holds[0]()
			p.holds = p.holds[1:]
		}
		return
	}
	for _, s := range p.streams {
		p.call(true, func() error { return s.Sync(p.t.Context()) })
	}
	for _, s := range p.slots {
		s.uses = nil
	}
}

func (p *program) finish() {
	p.release()
	for _, s := range p.slots {
		require.NoError(p.t, s.view.Free())
	}
	for _, s := range p.streams {
		require.NoError(p.t, s.Sync(p.t.Context()))
	}
	st := p.device.Stats()
	require.Zero(p.t, st.Live+st.Waiting, "device memory is left: %s", st)
}

// part draws a rectangle of a slot that is in one of these locations.
func (p *program) part(rows, columns int, among ...view.Location) part {
	s := model.One(p.pick, slices.DeleteFunc(slices.Clone(p.slots), func(s *slot) bool { return !slices.Contains(among, s.view.Location()) })...)
	a := part{s, s.view, model.Strided(0, []int{side, side}, []int{side, 1})}
	for axis, n := range []int{rows, columns} {
		lo := p.pick(side - n + 1)
		a.derive(model.Op{Name: "Slice", Args: []int{axis, lo, lo + n}})
	}
	return a
}

func (p *program) length() int { return side - p.pick(side) }

func (a *part) derive(o model.Op) {
	a.view, a.list = view.Must(model.Apply(o, a.view)), view.Must(model.Apply(o, a.list))
}

func (a *part) use(write bool) use { return use{slices.Min(a.list.At), a.list.End(), write} }

// conflicts reports whether the host may have to wait before it uses a.
func (a *part) conflicts(write bool) bool {
	u := a.use(write)
	return slices.ContainsFunc(a.uses, func(v use) bool { return (u.write || v.write) && u.lo < v.hi && v.lo < u.hi })
}

func (a *part) values() []byte {
	var values []byte
	for _, at := range a.list.At {
		values = append(values, a.want[at])
	}
	return values
}

func (a *part) assign(values []byte) {
	for n, at := range a.list.At {
		a.want[at] = values[n]
	}
}

func (p *program) copy() {
	rows, columns := p.length(), p.length()
	anywhere := []view.Location{view.Device, view.Pinned}
	if p.pick.Rarely(6) {
		anywhere = append(anywhere, view.Host)
	}
	dst, src := p.part(rows, columns, anywhere...), p.part(rows, columns, anywhere...)
	reversed := p.pick.Rarely(8)
	if reversed {
		src.derive(model.Op{Name: "Step", Args: []int{p.pick(2), -1}})
	}
	to, from := dst.view.Location(), src.view.Location()
	transfer := to == view.Device || from == view.Device
	mayWait := to != from && reversed || to == view.Host || from == view.Host
	if !transfer {
		mayWait = dst.conflicts(true) || src.conflicts(false)
	}
	s := p.stream()
	p.call(mayWait, func() error { return move(s, dst.view.Tensor(), src.view.Padded()) })
	dst.assign(src.values())
	if transfer {
		dst.uses = append(dst.uses, dst.use(true))
		src.uses = append(src.uses, src.use(false))
	}
}

func (p *program) zero() {
	a, s := p.part(p.length(), p.length(), view.Device), p.stream()
	p.call(false, func() error { return hostdev.ZeroAsync(s, a.view) })
	a.assign(make([]byte, a.view.Len()))
}

func (p *program) read() {
	a := p.part(p.length(), p.length(), view.Pinned, view.Host)
	var got []byte
	p.call(a.conflicts(false), func() error {
		if a.view.IsContiguous() && p.pick(2) == 0 {
			data, err := a.view.ConstData()
			got = slices.Clone(data)
			return err
		}
		for index := range a.view.Shape().Indices() {
			got = append(got, a.view.At(index...))
		}
		return nil
	})
	require.Equal(p.t, a.values(), got)
}

func (p *program) write() {
	a := p.part(p.length(), p.length(), view.Pinned, view.Host)
	values := model.Noise(uint64(p.pick(256)), a.view.Len())
	p.call(a.conflicts(true), func() error {
		if a.view.IsContiguous() && p.pick(2) == 0 {
			data, err := a.view.Data()
			copy(data, values)
			return err
		}
		n := 0
		for index := range a.view.Shape().Indices() {
			a.view.Set(values[n], index...)
			n++
		}
		return nil
	})
	a.assign(values)
}

// replace frees a slot, and zeroes a new one of the same size, which would spoil transfers if it reused their memory.
func (p *program) replace() {
	k := p.pick(len(p.slots))
	old := p.slots[k].view
	p.call(false, old.Free)
	p.slots[k] = p.allocate(old.Location())
	require.ErrorIs(p.t, move(p.stream(), p.slots[0].view.Tensor(), old.Padded()), view.ErrFreed)
	require.ErrorIs(p.t, old.Free(), view.ErrFreed)
}
