//go:build linux

package main

import (
	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/internal/driver"
)

func (p *probe) copying(name string, c driver.Copy) measure.Case {
	return measure.Case{Name: name, Run: func(n int) error { return p.copyNow(c, n) }}
}

func (p *probe) bothWays(there driver.Copy) (up, down measure.Result, err error) {
	results, err := p.effort.Compare(p.copying("upload", there), p.copying("download", back(there)))
	if err != nil {
		return up, down, err
	}
	return results[0], results[1], nil
}

func (p *probe) bandwidth() error {
	device, err := p.onDevice(p.size)
	if err != nil {
		return err
	}
	pinned := p.pinnedSources()
	for k, s := range append(pinned, source{"pageable", p.pageable}) {
		host, err := s.make(p.size)
		if err != nil {
			return err
		}
		up, down, err := p.bothWays(upload(device.address, host.address, p.size))
		switch {
		case err == nil:
			p.say("%4d MiB  %-30s %6s GB/s up, %6s down", p.size>>20, s.name, measure.Figure(up.Rate(p.size)), measure.Figure(down.Rate(p.size)))
		case k < len(pinned):
			return err
		default: // the library never gives the driver pageable memory
			p.say("%4d MiB  %-30s refused: %v", p.size>>20, s.name, err)
		}
	}
	return nil
}

// rowWidths finds the width below which packing on the CPU beats the copy engine.
func (p *probe) rowWidths() error {
	host, device, err := p.pair(p.size)
	if err != nil {
		return err
	}
	p.say("the host's rows have gaps as wide, and the device's have none")
	for _, width := range []int{1, 4, 16, 32, 64, 128, 256, 512, 1 << 10, 4 << 10, 64 << 10} {
		there := upload(device.address, host.address, width)
		there.Height, there.Dst.Pitch, there.Src.Pitch = min(p.size/256, p.size/4/width), width, 2*width
		up, down, err := p.bothWays(there)
		if err != nil {
			return err
		}
		size, rows := width*there.Height, float64(there.Height)
		p.say("%6d B  %6s GB/s up, %6s down; %8s a row up, %8s down", width,
			measure.Figure(up.Rate(size)), measure.Figure(down.Rate(size)), measure.Duration(up.Nanos/rows), measure.Duration(down.Nanos/rows))
	}
	return nil
}
