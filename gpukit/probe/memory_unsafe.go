//go:build linux

package main

import (
	"errors"
	"slices"
	"sync"
	"unsafe"

	"github.com/tensormem/tensormem/internal/osmem"
)

func pointer(b []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(b)) }

func address(b []byte) uintptr { return uintptr(pointer(b)) }

// memory is an allocation of its own, which lasts until free is called or the question ends.
type memory struct {
	bytes   []byte // nil on the device
	address uintptr
	free    func() error
}

func (p *probe) later(undo func() error) func() error {
	once := sync.OnceValue(undo)
	p.undo = append(p.undo, once)
	return once
}

// tidy frees what the question has made, unless copies may still be using it.
func (p *probe) tidy() error {
	undo := p.undo
	p.undo = nil
	err := p.SyncStream(p.stream)
	if err != nil {
		return err
	}
	for _, free := range slices.Backward(undo) {
		err = errors.Join(err, free())
	}
	return err
}

func (p *probe) onDevice(size int) (memory, error) {
	at, err := p.Alloc(size)
	if err != nil {
		return memory{}, err
	}
	return memory{nil, at, p.later(func() error { return p.Free(at) })}, nil
}

func (p *probe) pageable(size int) (memory, error) {
	m, err := osmem.Map(size)
	if err != nil {
		return memory{}, err
	}
	osmem.Touch(m.Bytes(), p.info.NUMANode, 0)
	return memory{m.Bytes(), address(m.Bytes()), p.later(m.Release)}, nil
}

// register pins b where it is. Freeing the result only unpins it.
func (p *probe) register(b []byte) (memory, error) {
	if err := p.Register(pointer(b), len(b), false); err != nil {
		return memory{}, err
	}
	return memory{b, address(b), p.later(func() error { return p.Unregister(pointer(b)) })}, nil
}

func (p *probe) touchedAndRegistered(size int) (memory, error) {
	mapped, err := p.pageable(size)
	if err != nil {
		return memory{}, err
	}
	m, err := p.register(mapped.bytes)
	unregister := m.free
	m.free = func() error {
		if err := unregister(); err != nil {
			return err
		}
		return mapped.free()
	}
	return m, err
}

func (p *probe) hostAllocated(size int) (memory, error) {
	at, err := p.AllocHost(size)
	if err != nil {
		return memory{}, err
	}
	return memory{unsafe.Slice((*byte)(at), size), uintptr(at), p.later(func() error { return p.FreeHost(at) })}, nil
}

// source is a way to get memory.
type source struct {
	name string
	make func(size int) (memory, error)
}

// pinnedSources starts with the one that the library uses on this device.
func (p *probe) pinnedSources() []source {
	sources := []source{{"touch, then cuMemHostRegister", p.touchedAndRegistered}, {"cuMemHostAlloc", p.hostAllocated}}
	if !p.info.Register {
		return sources[1:]
	}
	return sources
}

// pair returns as much pinned memory as device memory.
func (p *probe) pair(size int) (host, device memory, err error) {
	if host, err = p.pinnedSources()[0].make(size); err == nil {
		device, err = p.onDevice(size)
	}
	return host, device, err
}
