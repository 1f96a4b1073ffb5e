package bare

import (
	"errors"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/driver/cuda"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

// Link is a pinned buffer and a device buffer, cut into equal parts. Each of its methods makes n copies, of one part
// after another, and returns when all have arrived. It is for one goroutine.
type Link struct {
	Host, Device view.View[byte] // a part to a row

	parts []part
	size  uintptr

	// The direct calls have a stream of their own: taking the handle of a hostdev.Stream would slow that down.
	caller *caller
	handle driver.Stream
	event  driver.Event

	undo []func() error
}

type part struct {
	hostAt, deviceAt uintptr
}

// Open makes a link of parts times size bytes to a CUDA device.
func Open(dev *hostdev.Device, parts, size int) (*Link, error) {
	l := &Link{size: uintptr(size), parts: make([]part, parts)}
	err := l.openDriver(dev)
	if err == nil {
		err = l.allocate(dev)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Link) openDriver(dev *hostdev.Device) (err error) {
	if l.caller, err = newCaller(dev.Context()); err != nil {
		return err
	}
	drv, err := cuda.Load()
	if err != nil {
		return err
	}
	ctx, err := drv.Borrow(dev.Context())
	if err != nil {
		return err
	}
	l.undo = append(l.undo, ctx.Close)
	atClose := func(destroy func(driver.Session) error) {
		l.undo = append(l.undo, func() error { return Within(ctx, destroy) })
	}
	return Within(ctx, func(s driver.Session) (err error) {
		if l.handle, err = s.NewStream(); err != nil {
			return err
		}
		atClose(func(s driver.Session) error { return s.DestroyStream(l.handle) })
		if l.event, err = s.NewEvent(); err != nil {
			return err
		}
		atClose(func(s driver.Session) error { return s.DestroyEvent(l.event) })
		return nil
	})
}

// Within runs calls in a session of ctx.
func Within(ctx driver.Context, calls func(driver.Session) error) error {
	s, err := ctx.Enter()
	if err != nil {
		return err
	}
	defer s.Exit()
	return calls(s)
}

func (l *Link) allocate(dev *hostdev.Device) error {
	pin, err := pinned.New(dev, arena.Options{})
	if err != nil {
		return err
	}
	l.undo = append(l.undo, pin.Close)
	if l.Host, err = view.New[byte](pin, len(l.parts), int(l.size)); err != nil {
		return err
	}
	if l.Device, err = view.New[byte](dev, len(l.parts), int(l.size)); err != nil {
		return err
	}
	l.undo = append(l.undo, l.Device.Free)
	for k := range l.parts {
		host, device := view.Must(l.Host.Index(0, k)), view.Must(l.Device.Index(0, k))
		l.parts[k] = part{view.Must(host.Tensor().Address()), view.Must(device.Tensor().Address())}
	}
	return nil
}

// Close gives back what Open took.
func (l *Link) Close() (err error) {
	for ; len(l.undo) > 0; l.undo = l.undo[:len(l.undo)-1] {
		err = errors.Join(err, l.undo[len(l.undo)-1]())
	}
	return err
}

// Upload calls nothing but cuMemcpyHtoDAsync for each copy.
func (l *Link) Upload(n int) error { return l.burst(n, l.upload) }

// Download calls nothing but cuMemcpyDtoHAsync for each copy.
func (l *Link) Download(n int) error {
	return l.burst(n, func(p *part) error {
		return l.caller.call(&l.caller.download, p.hostAt, p.deviceAt, l.size, uintptr(l.handle))
	})
}

// NeededUpload makes for each copy the calls that no UploadAsync can do without: it locks the thread, pushes the
// context, queues the copy, records an event, pops and unlocks.
func (l *Link) NeededUpload(n int) error {
	c := l.caller
	for k := range n {
		err := c.do(func() error {
			if err := l.upload(&l.parts[k%len(l.parts)]); err != nil {
				return err
			}
			return c.call(&c.record, uintptr(l.event), uintptr(l.handle))
		})
		if err != nil {
			return err
		}
	}
	return l.burst(0, nil)
}

func (l *Link) upload(p *part) error {
	return l.caller.call(&l.caller.upload, p.deviceAt, p.hostAt, l.size, uintptr(l.handle))
}

// burst queues n copies and waits for the stream, with the context current throughout.
func (l *Link) burst(n int, queue func(*part) error) error {
	return l.caller.do(func() error {
		for k := range n {
			if err := queue(&l.parts[k%len(l.parts)]); err != nil {
				return err
			}
		}
		return l.caller.call(&l.caller.sync, uintptr(l.handle))
	})
}
