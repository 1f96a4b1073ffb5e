package filecopy

import (
	"sync"
	"time"

	"github.com/tensormem/tensormem/internal/osmem"
)

// smallBuffers serve windows under smallSpan.
var smallBuffers = sync.Pool{New: func() any { return new([smallSpan]byte) }}

// largeBuffers serve the other windows. Each is one huge page, which storage fills in one request: direct I/O into ordinary
// pages ran at half the rate.
var largeBuffers bufferPool

const (
	largeBuffer = osmem.HugePage
	// idleTime is how long large buffers are kept after the last use of any.
	idleTime = time.Second
)

type bufferPool struct {
	mu    sync.Mutex
	free  []*osmem.Mapping
	timer *time.Timer
}

func (p *bufferPool) get() (*osmem.Mapping, error) {
	p.mu.Lock()
	if last := len(p.free) - 1; last >= 0 {
		defer p.mu.Unlock()
		b := p.free[last]
		p.free = p.free[:last]
		return b, nil
	}
	p.mu.Unlock()
	return osmem.Map(largeBuffer)
}

func (p *bufferPool) put(b *osmem.Mapping) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, b)
	if p.timer == nil {
		p.timer = time.AfterFunc(idleTime, p.trim)
	} else {
		p.timer.Reset(idleTime)
	}
}

// trim gives the free buffers back to the system.
func (p *bufferPool) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.free {
		_ = b.Release() // a failure only wastes the buffer
	}
	p.free = nil
}
