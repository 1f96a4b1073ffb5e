package mem

import (
	"slices"
	"sync"
	"sync/atomic"
)

// copyOnWrite is a list that is read with no lock. The zero value is empty.
type copyOnWrite[T any] struct {
	mu   sync.Mutex
	list atomic.Pointer[[]T] // nil when empty
}

func (c *copyOnWrite[T]) load() []T {
	if list := c.list.Load(); list != nil {
		return *list
	}
	return nil
}

func (c *copyOnWrite[T]) edit(change func([]T) []T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if list := change(slices.Clone(c.load())); len(list) > 0 {
		c.list.Store(&list)
	} else {
		c.list.Store(nil)
	}
}
