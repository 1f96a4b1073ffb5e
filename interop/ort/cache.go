package ort

import (
	"container/list"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/interop/ort/internal/capi"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

// key is all that the runtime knows of a tensor, so a value made for one view serves any other with the same key.
type key struct {
	address  uintptr
	size     int
	location view.Location
	dtype    dtype.DType
	shape    shape.Shape
}

type entry struct {
	key   key
	value capi.Value
}

// cache keeps the most recently used values. The runtime takes its own reference to a value that is bound, so one may be
// evicted before the run that uses it.
type cache struct {
	limit        int
	entries      map[key]*list.Element
	recent       list.List // of *entry, newest first
	hits, misses int64
}

func (c *cache) init(limit int) { c.limit, c.entries = limit, map[key]*list.Element{} }

// value returns the value for k, which lies in m.
func (c *cache) value(k key, m capi.Memory) (capi.Value, error) {
	if at := c.entries[k]; at != nil {
		c.hits++
		c.recent.MoveToFront(at)
		return at.Value.(*entry).value, nil
	}
	element, err := elementOf(k.dtype)
	if err != nil {
		return capi.Value{}, err
	}
	value, err := m.Tensor(k.address, k.size, element, k.shape)
	if err != nil {
		return capi.Value{}, err
	}
	c.misses++
	c.entries[k] = c.recent.PushFront(&entry{k, value})
	c.shrink(c.limit)
	return value, nil
}

func (c *cache) shrink(limit int) {
	for len(c.entries) > limit {
		e := c.recent.Remove(c.recent.Back()).(*entry)
		delete(c.entries, e.key)
		e.value.Release()
	}
}
