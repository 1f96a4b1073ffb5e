package budget

import (
	"context"
	"path"
	"reflect"
	"strings"
	"sync"

	"github.com/tensormem/tensormem/internal/mem"
	"github.com/tensormem/tensormem/view"
)

// Allocator is an allocator that can wait for room: an arena, a device, a stream, or a wrapper of one.
type Allocator interface {
	AllocateContext(ctx context.Context, size int) (view.Buffer, error)
}

var module = path.Dir(path.Dir(reflect.TypeFor[Use]().PkgPath())) + "/"

// Own returns a if it is one of the library's allocators. A user's type that embeds one has its AllocateContext too, and calling
// that would bypass the user's Allocate.
func Own(a view.Allocator) (own Allocator, ok bool) {
	if own, ok = a.(Allocator); !ok || reflect.TypeOf(a).Kind() != reflect.Pointer {
		return nil, false
	}
	pkg, ok := strings.CutPrefix(reflect.TypeOf(a).Elem().PkgPath(), module)
	return own, ok && (pkg == "arena" || pkg == "hostdev")
}

// Wait is what an allocation may wait for.
type Wait uint8

// What an allocation may wait for.
const (
	ForInFlight Wait = iota // blocks that were freed while work on them was queued, as Allocate does
	ForRoom                 // anything, live blocks included, as AllocateContext does
	ForNothing              // it takes room that is there, makes none, and its failure is not counted as a refusal
)

// Use says how a block is allocated. The zero value is as by Allocate.
type Use struct {
	Wait Wait
	// Stream, if set, lets the block have memory that queued work still uses. It inherits that work.
	Stream *mem.Timeline
	// Temporary says that the block is freed before the library call that takes it returns. It may pass the requests that wait
	// for room, which would otherwise fail the very calls whose end they wait for.
	Temporary bool
}

// carrier takes a Use through the AllocateContext of a stream or a device, to the arena behind it.
type carrier struct {
	context.Context
	use Use
}

// UseOf returns how a call of AllocateContext with ctx is to allocate.
func UseOf(ctx context.Context) Use {
	if c, ok := ctx.(*carrier); ok {
		return c.use
	}
	return Use{Wait: ForRoom}
}

var noWait = &carrier{context.Background(), Use{Wait: ForNothing}}

// TryAllocate allocates only if that takes no wait for room. It is for a caller that can do with less.
func TryAllocate(a Allocator, size int) (view.Buffer, error) { return a.AllocateContext(noWait, size) }

// spare recycles carriers, so that the steady state does not allocate. A sync.Pool would lose them to each collection.
var spare struct {
	sync.Mutex
	carriers []*carrier
}

// Allocate allocates from a as use says, with waits that end with ctx. a must be the library's own, which keeps no context.
func Allocate(ctx context.Context, a Allocator, size int, use Use) (view.Buffer, error) {
	var c *carrier
	spare.Lock()
	if n := len(spare.carriers); n > 0 {
		c, spare.carriers = spare.carriers[n-1], spare.carriers[:n-1]
	} else {
		c = new(carrier)
	}
	spare.Unlock()

	*c = carrier{ctx, use}
	b, err := a.AllocateContext(c, size)
	*c = carrier{}

	spare.Lock()
	defer spare.Unlock()
	spare.carriers = append(spare.carriers, c)
	return b, err
}
