//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/osmem"
)

// granule is a size that the driver does not round up, so that nothing of an allocation lies past its end.
const granule = osmem.HugePage

var errWrongBytes = errors.New("the bytes that arrived are not those that were sent")

func upload(device, host uintptr, size int) driver.Copy {
	return driver.Copy{
		Direction: driver.HostToDevice, Dst: driver.Side{Addr: device}, Src: driver.Side{Addr: host},
		Width: size, Height: 1, Depth: 1,
	}
}

// back is the download that undoes an upload.
func back(c driver.Copy) driver.Copy {
	c.Direction, c.Dst, c.Src = driver.DeviceToHost, c.Src, c.Dst
	return c
}

func (p *probe) queue(c driver.Copy, times int) error {
	for range times {
		if _, err := p.Copy(p.stream, c); err != nil {
			return err
		}
	}
	return nil
}

func (p *probe) copyNow(c driver.Copy, times int) error {
	return errors.Join(p.queue(c, times), p.SyncStream(p.stream))
}

// expect clears host, makes a download into it, and compares.
func (p *probe) expect(download driver.Copy, host, want []byte) error {
	clear(host)
	if err := p.copyNow(download, 1); err != nil {
		return err
	}
	if !bytes.Equal(host, want) {
		return errWrongBytes
	}
	return nil
}

// scramble fills b with noise, and returns a copy.
func scramble(b []byte) []byte {
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return slices.Clone(b)
}

func (p *probe) thereAndBack(host memory) error {
	device, err := p.onDevice(len(host.bytes))
	if err != nil {
		return err
	}
	want, there := scramble(host.bytes), upload(device.address, host.address, len(host.bytes))
	if err := p.copyNow(there, 1); err != nil {
		return err
	}
	return p.expect(back(there), host.bytes, want)
}

func (p *probe) roundTrip() error {
	built := "with cgo"
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"}) {
		built = "with CGO_ENABLED=0"
	}
	for _, s := range p.pinnedSources() {
		host, err := s.make(granule)
		if err == nil {
			err = p.thereAndBack(host)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		p.say("%s: works in a program built %s", s.name, built)
	}
	return nil
}

func (p *probe) edges() (err error) {
	for _, box := range []struct {
		name  string
		depth int
	}{{"2D", 1}, {"3D", 3}} {
		if failed := p.edge(box.depth); failed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", box.name, failed))
			continue
		}
		p.say("%s: works in both directions, and so does a 2D fill", box.name)
	}
	return err
}

// edge shows whether bounds are checked to the last byte that is copied, or to the pitch times the height.
func (p *probe) edge(depth int) error {
	const width, height, pitch, plane = 100, 7, 4096, 10 * 4096
	host, device, err := p.pair(granule)
	if err != nil {
		return err
	}
	last := granule - (height-1)*pitch - width // where the last plane starts
	first := last - (depth-1)*plane
	box := upload(device.address+uintptr(first), host.address+uintptr(first), width)
	box.Height, box.Depth = height, depth
	box.Dst.Pitch, box.Dst.Plane, box.Src.Pitch, box.Src.Plane = pitch, plane, pitch, plane
	whole := back(upload(device.address, host.address, granule))

	sent, want := scramble(host.bytes), make([]byte, granule)
	for row := range depth * height {
		at := first + row/height*plane + row%height*pitch
		copy(want[at:at+width], sent[at:])
	}
	if err := p.Fill(p.stream, driver.Fill{Addr: device.address, Width: granule, Height: 1}); err != nil {
		return err
	}
	if err := errors.Join(p.copyNow(box, 1), p.expect(whole, host.bytes, want)); err != nil {
		return fmt.Errorf("upload: %w", err)
	}
	if err := p.expect(back(box), host.bytes, want); err != nil {
		return fmt.Errorf("download: %w", err)
	}
	clear(want[last:])
	err = p.Fill(p.stream, driver.Fill{Addr: device.address + uintptr(last), Pitch: pitch, Width: width, Height: height})
	if err := errors.Join(err, p.expect(whole, host.bytes, want)); err != nil {
		return fmt.Errorf("fill: %w", err)
	}
	return nil
}

func (p *probe) largestPitch() error {
	const width = 256
	pitch := min(p.info.MaxPitch, p.pitch)
	p.say("the driver states %d bytes", p.info.MaxPitch)
	device, err := p.onDevice(pitch + width)
	if errors.Is(err, driver.ErrOutOfMemory) {
		p.say("not tried: the device has not that much memory free")
		return nil
	}
	if err != nil {
		return err
	}
	host, err := p.pinnedSources()[0].make(granule)
	if err != nil {
		return err
	}
	rows := host.bytes[:2*width]
	want, there := scramble(rows), upload(device.address, host.address, width)
	there.Height, there.Src.Pitch, there.Dst.Pitch = 2, width, pitch
	second := back(upload(device.address+uintptr(pitch), host.address, width))
	if err := errors.Join(p.copyNow(there, 1), p.expect(second, rows[:width], want[width:]), p.expect(back(there), rows, want)); err != nil {
		return err
	}
	p.say("two rows that lie %d bytes apart on the device go there and back", pitch)
	return nil
}
