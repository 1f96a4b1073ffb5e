package fuzz

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/interop/dlpack"
	"github.com/tensormem/tensormem/view"
)

// A program's tensors have rank axes of length side.
const (
	rank = 3
	side = 4
)

var cube = slices.Repeat([]int{side}, rank)

// element is what the model knows of one. Values are small integers, which conversions either keep or refuse.
type element struct {
	value            int
	damaged          bool
	writers, readers streamSet // what the unfinished work that writes it, or reads it, may be waiting for
}

// slot is one allocation.
type slot struct {
	name     string
	from     view.Allocator  // nil for a Go slice
	device   *hostdev.Device // nil on the host
	views    []view.Tensor   // of the whole. A second is the slice that was pinned in place, or an import of the first
	unpin    func() error
	elements [side * side * side]element
}

// allocate returns a slot of zeros, from one of the allocators of that kind of memory.
func (p *program) allocate(where view.Location) *slot {
	s, dt := &slot{name: fmt.Sprint("t", len(p.steps))}, model.One(p.pick, dtype.U8, dtype.U8, dtype.U8, dtype.F32, dtype.I16)
	onStream := p.stream()
	switch where {
	case view.Device:
		s.from = model.One[view.Allocator](p.pick, p.Dev, onStream.Stream, p.arena, onStream.Stream, onStream.Device())
		if s.device = onStream.Device(); s.from == view.Allocator(p.Dev) || s.from == view.Allocator(p.arena) {
			s.device = p.Dev
		}
	case view.Pinned:
		s.from = model.One[view.Allocator](p.pick, p.Pin, nil, p.Pin, p.scope)
	default:
		s.from = model.One[view.Allocator](p.pick, p.Host, nil)
	}
	p.log("%s: %s in %s memory from %T (stream %d)", s.name, dt, where, s.from, onStream.id)
	p.must(0, func() error { return p.make(s, where, dt) })
	if _, ordered := s.from.(*hostdev.Stream); ordered {
		p.inherit(onStream)
		p.queue(onStream, nil, p.whole(s).elements())
		return s
	}
	if exportable := where == view.Pinned || p.Kind == devtest.Standin; exportable && s.from != nil && p.pick.Rarely(4) {
		s.views = append(s.views, view.Must(dlpack.Import(view.Must(dlpack.Export(s.views[0])))))
	}
	return s
}

// inherit allows for an allocation in stream order, which may take over memory that work on any stream is still using.
func (p *program) inherit(s *stream) {
	for _, other := range p.streams {
		s.follows |= other.follows
	}
}

// moveAcross replaces a slot by one that hostdev.ToTensor makes of a slot on the other side, and must leave nothing if that fails.
func (p *program) moveAcross() {
	k := p.pick(len(p.slots))
	old, from := p.slots[k], p.slot(view.Device)
	if old.views[0].Location() == view.Device {
		from = p.slot(view.Pinned, view.Host)
	}
	src, s := p.part(from, cube, p.pick.Rarely(2)), p.streamFor(from)
	made := &slot{name: fmt.Sprint("t", len(p.steps))}
	switch old.views[0].Location() {
	case view.Device:
		made.from, made.device = s.Stream, s.Device()
		p.inherit(s)
	case view.Pinned:
		made.from = p.Pin
	default:
		made.from = p.Host
	}
	dt := model.One(p.pick, src.view.DType(), dtype.F32)
	p.log("%s: %s from %T, a copy of %s on stream %d", made.name, dt, made.from, src, s.id)
	e := effect{reads: src.elements(), writes: part{slot: made, list: model.Dense(cube...).List()}.elements(), values: valuesOf(src.elements())}
	p.queue(s, e.reads, e.writes)
	tr, err := p.troubled(s.follows, func(options ...view.Option) error {
		t, err := hostdev.ToTensor(s.Stream, made.from, dt, src.view, options...)
		made.views = []view.Tensor{t}
		return err
	})
	if p.settle(e, tr, err); err != nil {
		require.Zero(p.t, made.views[0])
		return
	}
	p.free(old, false)
	p.slots[k] = made
}

func (p *program) make(s *slot, where view.Location, dt dtype.DType) error {
	if s.from != nil {
		t, err := view.NewTensor(s.from, dt, cube...)
		s.views = []view.Tensor{t}
		return err
	}
	size, _ := dt.Size(len(s.elements))
	data := make([]byte, size)
	shaped := func(v view.View[byte]) view.Tensor {
		return view.Must(view.Must(v.Tensor().Reinterpret(dt)).Reshape(cube...))
	}
	s.views = []view.Tensor{shaped(view.Must(view.Of(data, -1)))}
	if where == view.Host {
		return nil
	}
	pinned, unpin, err := hostdev.Pin(p.Dev, data)
	if err == nil {
		s.views, s.unpin = []view.Tensor{shaped(pinned), s.views[0]}, unpin
	}
	return err
}

// free ends a slot, unless its allocator's end has. Only unpinning may wait.
func (p *program) free(s *slot, ended bool) {
	p.log("free %s", s.name)
	if s.unpin != nil {
		p.must(p.whole(s).conflicts(true), s.unpin)
		p.checkSlice(s)
	}
	for k, t := range s.views {
		if k == 0 && ended {
			require.ErrorIs(p.t, t.Err(), view.ErrFreed)
		} else {
			p.must(0, t.Free)
		}
	}
}

// checkSlice compares a slice that is no longer pinned with the model. Nothing orders that with transfers any more.
func (p *program) checkSlice(s *slot) {
	if s.unpin == nil {
		return
	}
	for index := range s.views[1].Shape().Indices() {
		if e := s.elements[model.Dense(cube...).List().Position(index)]; !e.damaged {
			require.Equal(p.t, e.value, typesOf[s.views[1].DType()].at(s.views[1], index), "%s%v after unpinning", s.name, index)
		}
	}
}

// replace frees a slot, and zeroes a new one, which would spoil transfers if it reused their memory too soon.
func (p *program) replace() {
	k := p.pick(len(p.slots))
	old := p.slots[k]
	if len(old.views) > 1 && p.inRun { // unpinning would wait for the Run, and an import would end on another goroutine
		return
	}
	p.free(old, false)
	t := old.views[0]
	p.slots[k] = p.allocate(t.Location())
	if old.from != nil && old.from != view.Allocator(p.scope) {
		require.ErrorIs(p.t, move(p.streamFor(p.slots[k]).Stream, p.slots[k].views[0], t.Padded()), view.ErrFreed)
		require.ErrorIs(p.t, t.Free(), view.ErrFreed)
	}
}

// close ends a stream, an arena or a scope's cycle under whatever is queued, and starts another. Or it gives idle memory back.
func (p *program) close() {
	var ended view.Allocator
	switch p.pick(4) {
	case 0:
		s := p.stream()
		p.log("close stream %d", s.id)
		p.must(s.id|s.follows, s.Close)
		require.ErrorIs(p.t, hostdev.ZeroAsync(s.Stream, p.slots[0].views[0]), arena.ErrClosed)
		if s.release != nil {
			s.release()
		}
		s.Stream, s.release, s.follows = view.Must(s.Device().NewStream()), nil, 0
	case 1:
		p.log("close the arena")
		p.must(everything, p.arena.Close)
		ended, p.arena = p.arena, view.Must(p.Dev.NewArena(arena.Options{}))
	case 2:
		p.log("reset the scope")
		p.must(0, p.scope.Reset)
		ended = p.scope
	case 3:
		p.log("trim")
		p.must(0, p.Dev.Trim)
	}
	for k, s := range p.slots {
		if ended != nil && s.from == ended {
			p.free(s, true)
			p.slots[k] = p.allocate(s.views[0].Location())
		}
	}
}

// part is a view of a slot, and the positions of its elements.
type part struct {
	*slot
	view view.Tensor
	list model.List
}

func (a part) String() string {
	return fmt.Sprintf("%s(%s %s)", a.name, a.view.Location(), a.view.Layout())
}

func (p *program) whole(s *slot) part {
	return part{s, model.One(p.pick, s.views...), model.Dense(cube...).List()}
}

// slot draws one whose memory is of one of these kinds.
func (p *program) slot(among ...view.Location) *slot {
	return model.One(p.pick, slices.DeleteFunc(slices.Clone(p.slots), func(s *slot) bool {
		return !slices.Contains(among, s.views[0].Location())
	})...)
}

// dims draws the shape of a part. Most are thin along one axis, so that two parts of one slot often interleave and are apart.
func (p *program) dims() []int {
	dims := slices.Clone(cube)
	for range 1 + p.pick(2) {
		dims[p.pick(rank)] = model.One(p.pick, 1, 2, 1, 3, side)
	}
	return dims
}

// part draws a cut of a slot. A twisted one may also have its axes reversed, stepped and reordered.
func (p *program) part(s *slot, dims []int, twisted bool) part {
	a := p.whole(s)
	if twisted {
		a.derive(model.Op{Name: "Permute", Args: p.pick.Order(rank)})
	}
	for axis, n := range dims {
		step := 1
		if twisted {
			step = model.One(p.pick, 1, -1, 1+n%3/2)
		}
		reach := (n-1)*max(step, -step) + 1
		lo := p.pick(side - reach + 1)
		a.derive(model.Op{Name: "Slice", Args: []int{axis, lo, lo + reach}})
		a.derive(model.Op{Name: "Step", Args: []int{axis, step}})
	}
	return a
}

func (a *part) derive(o model.Op) {
	a.view, a.list = view.Must(model.Apply(o, a.view)), view.Must(model.Apply(o, a.list))
}

func (a part) elements() (all []*element) {
	for _, at := range a.list.At {
		all = append(all, &a.slot.elements[at])
	}
	return all
}

func (a part) conflicts(write bool) streamSet {
	if write {
		return conflicts(nil, a.elements())
	}
	return conflicts(a.elements(), nil)
}

// conflicts returns the streams that a use of these elements may have to wait for.
func conflicts(reads, writes []*element) (set streamSet) {
	for _, e := range reads {
		set |= e.writers
	}
	for _, e := range writes {
		set |= e.writers | e.readers
	}
	return set
}

// queue records that work on a stream uses these elements.
func (p *program) queue(s *stream, reads, writes []*element) {
	s.follows |= s.id | conflicts(reads, writes)
	for _, e := range reads {
		e.readers |= s.follows
	}
	for _, e := range writes {
		e.writers |= s.follows
	}
}

func anyDamaged(elements []*element) bool {
	return slices.ContainsFunc(elements, func(e *element) bool { return e.damaged })
}

func valuesOf(elements []*element) (values []int) {
	for _, e := range elements {
		values = append(values, e.value)
	}
	return values
}

func overwrite(elements []*element, values []int) {
	for k, e := range elements {
		e.value, e.damaged = values[k], false
	}
}

// typed is the calls that need to know the element type.
type typed struct {
	at      func(t view.Tensor, index []int) int
	set     func(t view.Tensor, index []int, x int)
	setData func(t view.Tensor, values []int) error
	fill    func(s *hostdev.Stream, t view.Tensor, x int, options []view.Option) error
	padWith func(t view.Tensor, x int, dims []int) view.Padded
}

var typesOf = map[dtype.DType]typed{dtype.U8: callsOf[uint8](), dtype.I16: callsOf[int16](), dtype.F32: callsOf[float32]()}

func callsOf[T uint8 | int16 | float32]() typed {
	as := func(t view.Tensor) view.View[T] { return view.Must(view.As[T](t)) }
	return typed{
		at:  func(t view.Tensor, index []int) int { return int(as(t).At(index...)) },
		set: func(t view.Tensor, index []int, x int) { as(t).Set(T(x), index...) },
		setData: func(t view.Tensor, values []int) error {
			data, err := as(t).Data()
			for k := range data {
				data[k] = T(values[k])
			}
			return err
		},
		fill: func(s *hostdev.Stream, t view.Tensor, x int, options []view.Option) error {
			return hostdev.FillAsync(s, as(t), T(x), options...)
		},
		padWith: func(t view.Tensor, x int, dims []int) view.Padded {
			return view.Must(view.PadWith(as(t), T(x), dims...))
		},
	}
}
