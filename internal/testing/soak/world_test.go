package soak

import (
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

const (
	slotsEach = 6
	largest   = 256 << 10 // bytes in a slot
)

// noise is what all contents are cut from.
var noise = model.Noise(1, 2*largest)

// allocator is an arena or a device.
type allocator interface {
	view.Allocator
	io.Closer
	Stats() arena.Stats
	Trim() error
}

// machine is an allocator for each location, and streams.
type machine struct {
	memory  [3]allocator
	streams []*hostdev.Stream
}

func openMachine() (*machine, error) {
	device, err := hostdev.OpenEmulated()
	if err != nil {
		return nil, err
	}
	host, errHost := arena.New(arena.Options{})
	pin, errPin := pinned.New(device, arena.Options{})
	first, errFirst := device.NewStream()
	second, errSecond := device.NewStream()
	m := &machine{[3]allocator{view.Host: host, view.Pinned: pin, view.Device: device}, []*hostdev.Stream{first, second}}
	return m, errors.Join(errHost, errPin, errFirst, errSecond)
}

// close closes the parts in any order.
func (m *machine) close(pick model.Pick) (err error) {
	parts := []io.Closer{m.memory[0], m.memory[1], m.memory[2], m.streams[0], m.streams[1]}
	for _, k := range pick.Order(len(parts)) {
		err = errors.Join(err, parts[k].Close())
	}
	return err
}

// slot is an allocation, and what it must hold.
type slot struct {
	view view.View[byte]
	want []byte
}

// world is what the workers share: a machine that lasts, and one that any of them may close and replace at any time.
type world struct {
	machine
	rig     *devtest.Rig
	doomed  atomic.Pointer[machine]
	workers []*worker

	mu     sync.Mutex
	passed []*slot // on their way from one worker to another

	made, closes, cutShort atomic.Int64
}

func newWorld(r *devtest.Rig) (*world, error) {
	w := &world{rig: r, machine: machine{
		[3]allocator{view.Host: r.Host, view.Pinned: r.Pin, view.Device: r.Dev},
		[]*hostdev.Stream{r.S, r.NewStream(), r.NewStream(), r.NewStream()},
	}}
	doomed, err := openMachine()
	if err != nil {
		return nil, err
	}
	w.doomed.Store(doomed)
	for k := range uint64(goroutines) {
		one := &worker{world: w, pick: rand.New(rand.NewPCG(k, 0)).IntN, buffer: make([]byte, largest)}
		for range slotsEach + 1 {
			s := new(slot)
			if err := one.fill(s, &w.machine, model.One[allocator](one.pick, w.memory[:]...)); err != nil {
				return nil, err
			}
			one.own = append(one.own, s)
		}
		w.passed, one.own = append(w.passed, one.own[0]), one.own[1:]
		w.workers = append(w.workers, one)
	}
	return w, nil
}

// slots returns every slot, while no worker runs.
func (w *world) slots() []*slot {
	all := slices.Clone(w.passed)
	for _, one := range w.workers {
		all = append(all, one.own...)
	}
	return all
}
