//go:build linux

package main

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/osmem"
)

// withoutLockLimit does what ulimit -l 0 does to an ordinary user.
func (p *probe) withoutLockLimit() error {
	if err := p.forbidLocking(); err != nil {
		p.say("not settled: %v", err)
		return nil
	}
	control, err := p.pageable(granule)
	if err != nil {
		return err
	}
	if osmem.Lock(control.bytes) == nil {
		p.say("not settled: this kernel does not enforce the limit")
		return osmem.Unlock(control.bytes)
	}
	p.say("mlock: refused")
	for _, s := range p.pinnedSources() {
		host, err := s.make(p.size / 4)
		if err != nil {
			p.say("%s: refused: %v", s.name, err)
			continue
		}
		if err := p.thereAndBack(host); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		p.say("%s: works", s.name)
	}
	return nil
}

// forbidLocking lasts until the question ends. Root is exempt from the limit, so the session's thread also lays that
// capability down.
func (p *probe) forbidLocking() error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return fmt.Errorf("getrlimit: %w", err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Max: limit.Max}); err != nil {
		return fmt.Errorf("setrlimit: %w", err)
	}
	p.later(func() error { return unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit) })

	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var held [2]unix.CapUserData
	if err := unix.Capget(&header, &held[0]); err != nil {
		return fmt.Errorf("capget: %w", err)
	}
	fewer := held
	fewer[0].Effective &^= 1 << unix.CAP_IPC_LOCK
	if err := unix.Capset(&header, &fewer[0]); err != nil {
		return fmt.Errorf("capset: %w", err)
	}
	p.later(func() error { return unix.Capset(&header, &held[0]) })
	return nil
}

// sharedPage is what pinning two neighbouring Go slices in place comes to.
func (p *probe) sharedPage() error {
	if !p.info.Register {
		p.say("not tried: the device cannot register memory")
		return nil
	}
	pages, err := p.pageable(3 * osmem.PageSize)
	if err != nil {
		return err
	}
	middle := len(pages.bytes) / 2
	first, err := p.register(pages.bytes[:middle])
	if err != nil {
		return err
	}
	second, err := p.register(pages.bytes[middle:])
	if errors.Is(err, driver.ErrRegistered) {
		p.say("the second is refused: %v", err)
		return nil
	}
	if err != nil {
		return err
	}
	if err := errors.Join(first.free(), p.thereAndBack(second)); err != nil {
		return err
	}
	p.say("both are accepted, and the second outlives the first")
	return nil
}

func (p *probe) pinningCost() error {
	for _, size := range []int{granule, 2 * p.size} {
		for _, s := range p.pinnedSources() {
			var making, freeing []float64
			for range p.effort.Rounds {
				var m memory
				made, err := measure.Time(func() (err error) { m, err = s.make(size); return err })
				if err != nil {
					return err
				}
				freed, err := measure.Time(m.free)
				if err != nil {
					return err
				}
				making, freeing = append(making, float64(made)), append(freeing, float64(freed))
			}
			p.say("%4d MiB  %-30s %8s, and %8s to free", size>>20, s.name,
				measure.Duration(measure.Median(making)), measure.Duration(measure.Median(freeing)))
		}
	}
	return nil
}
