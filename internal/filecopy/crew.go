package filecopy

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/tensormem/tensormem/internal/hostcopy"
	"github.com/tensormem/tensormem/internal/plan"
)

// allReaders bounds the goroutines that help callers to read from storage, in the whole process, and so their buffers.
// Nobody waits for one: a caller that gets none reads alone.
const allReaders = 24

var readers atomic.Int32

// crew is the goroutines that share one copy.
type crew struct {
	ctx     context.Context
	take    func(piece *plan.Task) bool // called under mu
	work    func(piece *plan.Task) error
	helpers sync.WaitGroup

	mu  sync.Mutex
	err error // the first
}

// run works on up to wantedReaders goroutines, the caller's included. If that is 0 nothing waits for storage, and it works
// on as many cores as are free, up to wantedCores.
func (c *crew) run(wantedCores, wantedReaders int) error {
	// Readers reserve cores too, so that their pieces are not shared out once more.
	cores := hostcopy.ReserveHelpers(wantedCores - 1)
	defer hostcopy.ReleaseHelpers(cores)
	for k := 0; k < cores && wantedReaders == 0; k++ {
		c.helpers.Go(c.help)
	}
	var piece plan.Task
	for err := error(nil); c.next(&piece, err); err = c.work(&piece) {
		for wantedReaders > 1 && c.addReader() { // before each piece, since other copies may have finished with theirs
			wantedReaders--
		}
	}
	c.helpers.Wait()
	return c.err
}

func (c *crew) addReader() bool {
	if readers.Add(1) > allReaders {
		readers.Add(-1)
		return false
	}
	c.helpers.Go(func() {
		defer readers.Add(-1)
		c.help()
	})
	return true
}

func (c *crew) help() {
	var piece plan.Task
	for err := error(nil); c.next(&piece, err); {
		err = c.work(&piece)
	}
}

// next records the outcome of a goroutine's last piece and gives it another, unless the work has ended.
func (c *crew) next(piece *plan.Task, outcome error) bool {
	cancelled := c.ctx.Err()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err = cmp.Or(c.err, outcome); c.err != nil || !c.take(piece) {
		return false
	}
	c.err = cancelled
	return cancelled == nil
}
