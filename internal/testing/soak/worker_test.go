package soak

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/view"
)

// worker is one goroutine's state.
type worker struct {
	*world
	pick   model.Pick
	own    []*slot
	scope  *arena.Scope
	buffer []byte
}

// run makes n operations, each of which is one to a dozen calls of the library.
func (w *worker) run(n int) (err error) {
	w.scope = arena.NewScope(model.One(w.pick, w.memory[:]...))
	defer func() { err = errors.Join(err, w.scope.Close()) }()
	for range n {
		s := model.One(w.pick, w.own...)
		switch x := w.pick(2000); {
		case x < 500:
			err = w.replace(s)
		case x < 1100:
			err = w.copy(&w.machine, s, model.One(w.pick, w.own...))
		case x < 1400:
			err = w.verify(&w.machine, s)
		case x < 1700:
			err = w.touch(s)
		case x < 1800:
			err = w.useScope(s)
		case x < 1900:
			w.pass()
		case x < 1920:
			err = w.holdPastFree(s)
		case x < 1990:
			err = w.useDoomed()
		case x < 1999:
			err = w.trim()
		default:
			err = w.closeDoomed()
		}
		if err != nil {
			return err
		}
		if w.pick.Rarely(16) {
			runtime.Gosched() // on few cores, the goroutines would otherwise take long turns
		}
	}
	w.made.Add(int64(n))
	return nil
}

func (w *worker) move(m *machine, dst, src view.View[byte]) error {
	switch s := model.One(w.pick, m.streams...); {
	case dst.Location() != view.Device && src.Location() != view.Device:
		return view.Copy(dst, src)
	case dst.Location() != view.Device:
		return hostdev.DownloadAsync(s, dst, src)
	case src.Location() != view.Device:
		return hostdev.UploadAsync(s, dst, src)
	default:
		return hostdev.CopyAsync(s, dst, src)
	}
}

// fill gives s a new allocation, which is mostly small, and contents.
func (w *worker) fill(s *slot, m *machine, from view.Allocator) (err error) {
	size := 1 + w.pick(16<<w.pick(9))
	if w.pick.Rarely(100) {
		size = 1 + w.pick(largest)
	}
	if w.pick.Rarely(4) {
		s.want = make([]byte, size)
		s.view, err = view.New[byte](from, size)
		return err
	}
	contents := noise[w.pick(largest):][:size]
	s.want = bytes.Clone(contents)
	if s.view, err = view.Uninit[byte](from, size); err != nil {
		return err
	}
	return w.move(m, s.view, view.Must(view.Of(contents, size)))
}

func (w *worker) verify(m *machine, s *slot) error {
	got := w.buffer[:len(s.want)]
	if err := w.move(m, view.Must(view.Of(got, -1)), s.view); err != nil || bytes.Equal(got, s.want) {
		return err
	}
	return fmt.Errorf("%s memory: %w", s.view.Location(), model.SameBytes(got, s.want))
}

// replace frees a slot, perhaps with transfers in flight.
func (w *worker) replace(s *slot) error {
	old := s.view
	if err := errors.Join(old.Free(), w.fill(s, &w.machine, model.One(w.pick, w.memory[:]...))); err != nil {
		return err
	}
	return model.Agree(old.Err(), view.ErrFreed)
}

// copy moves part of one slot into another, or within itself.
func (w *worker) copy(m *machine, dst, src *slot) error {
	n := 1 + w.pick(min(len(dst.want), len(src.want)))
	to, from := w.pick(len(dst.want)-n+1), w.pick(len(src.want)-n+1)
	copy(dst.want[to:to+n], src.want[from:])
	return w.move(m, view.Must(dst.view.Slice(0, to, to+n)), view.Must(src.view.Slice(0, from, from+n)))
}

// touch checks and changes one element.
func (w *worker) touch(s *slot) error {
	i := w.pick(len(s.want))
	if s.view.Location() == view.Device {
		s.want[i] = 0
		return hostdev.ZeroAsync(model.One(w.pick, w.streams...), view.Must(s.view.Index(0, i)))
	}
	if got := s.view.At(i); got != s.want[i] {
		return fmt.Errorf("%s memory: byte %d is %#02x, not %#02x", s.view.Location(), i, got, s.want[i])
	}
	s.want[i]++
	s.view.Set(s.want[i], i)
	return nil
}

// useScope copies from a temporary, and may reset the scope while that is in flight.
func (w *worker) useScope(s *slot) error {
	var temporary slot
	if err := w.fill(&temporary, &w.machine, w.scope); err != nil {
		return err
	}
	if err := w.copy(&w.machine, s, &temporary); err != nil || !w.pick.Rarely(4) {
		return err
	}
	return errors.Join(w.scope.Reset(), model.Agree(temporary.view.Err(), view.ErrFreed))
}

// pass trades a slot, so that memory is checked and freed by other goroutines than wrote it.
func (w *worker) pass() {
	w.mu.Lock()
	defer w.mu.Unlock()
	k, j := w.pick(len(w.own)), w.pick(len(w.passed))
	w.own[k], w.passed[j] = w.passed[j], w.own[k]
}

// holdPastFree checks that held bytes outlast their Free and a Trim.
func (w *worker) holdPastFree(s *slot) error {
	if s.view.Location() == view.Device {
		return w.verify(&w.machine, s)
	}
	release, err := s.view.Tensor().Hold()
	if err != nil {
		return err
	}
	defer release()
	raw, err := s.view.ConstData()
	want := s.want
	if err = errors.Join(err, w.replace(s), w.trim()); err != nil {
		return err
	}
	return model.SameBytes(raw, want)
}

func (w *worker) trim() error {
	return model.One(w.pick, model.One(w.pick, &w.machine, w.doomed.Load()).memory[:]...).Trim()
}

// useDoomed works on the machine that others close. Each call gives the right bytes, or says that it is too late.
func (w *worker) useDoomed() error {
	m := w.doomed.Load()
	scope := arena.NewScope(model.One(w.pick, m.memory[:]...))
	var a, b slot
	for _, step := range []func() error{
		func() error { return w.fill(&a, m, model.One(w.pick, m.memory[:]...)) },
		func() error { return w.fill(&b, m, scope) },
		func() error { return w.copy(m, &b, &a) },
		func() error { return w.copy(m, &a, &b) },
		func() error { return w.verify(m, &a) },
		func() error { return a.view.Free() },
		func() error { return w.verify(m, &b) },
	} {
		err := step()
		if (errors.Is(err, view.ErrFreed) || errors.Is(err, arena.ErrClosed)) && w.doomed.Load() != m {
			w.cutShort.Add(1)
			break
		} else if err != nil {
			return fmt.Errorf("racing with Close: %w", err)
		}
		runtime.Gosched()
	}
	return scope.Close()
}

func (w *worker) closeDoomed() error {
	next, err := openMachine()
	if err != nil {
		return err
	}
	w.closes.Add(1)
	return w.doomed.Swap(next).close(w.pick)
}
