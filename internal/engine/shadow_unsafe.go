package engine

import (
	"unsafe"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/race"
)

// shadow shows an operation's DMA to the race detector, in race builds only. It is a goroutine that counts as touching the host
// bytes, after the shadows of the work that the operation follows. Only retiring the operation waits for it, so any access that
// has not waited for the transfer is unordered with the shadow, however soon the real copy ends.
type shadow struct {
	after []chan struct{}
	boxes []hostBox
	done  chan struct{}
}

type hostBox struct {
	start unsafe.Pointer
	copy  driver.Copy
}

// add notes a copy, whose host side lies in the buffer at base.
func (s *shadow) add(base unsafe.Pointer, c *driver.Copy) {
	switch c.Direction {
	case driver.HostToDevice:
		s.boxes = append(s.boxes, hostBox{unsafe.Add(base, c.Src.Addr-uintptr(base)), *c})
	case driver.DeviceToHost:
		s.boxes = append(s.boxes, hostBox{unsafe.Add(base, c.Dst.Addr-uintptr(base)), *c})
	case driver.DeviceToDevice:
	}
}

func (s *shadow) start() {
	s.done = make(chan struct{})
	go transferInFlight(s.after, s.boxes, s.done)
}

// transferInFlight is named for the reports that it appears in.
func transferInFlight(after []chan struct{}, boxes []hostBox, done chan struct{}) {
	for _, earlier := range after {
		<-earlier
	}
	for _, b := range boxes {
		side, touch := b.copy.Src, race.Read
		if b.copy.Direction == driver.DeviceToHost {
			side, touch = b.copy.Dst, race.Write
		}
		for z := range b.copy.Depth {
			for y := range b.copy.Height {
				touch(unsafe.Add(b.start, z*side.Plane+y*side.Pitch), b.copy.Width)
			}
		}
	}
	close(done)
}
