package filecopy

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/tensormem/tensormem/internal/hostcopy"
	"github.com/tensormem/tensormem/internal/plan"
)

const (
	// Bytes of a piece. One that must be read from storage is smaller, so that its buffer stays in a core's cache.
	cachedPiece = 2 << 20
	coldPiece   = 512 << 10
	// leastSpan is the bytes of a file that repay a reader of their own.
	leastSpan = 256 << 10

	copyReaders = 16 // goroutines that read from storage for one copy, the caller's included
	allReaders  = 24 // those of the whole process, beside the callers'
)

// readers counts the goroutines that now help a caller to read from storage.
var readers atomic.Int32

// Run is [hostcopy.Run] for a source in the file's mapping. It ends with ctx, between two pieces.
func (f *File) Run(ctx context.Context, dst, src pointer, t *plan.Task) error {
	if lo, hi := sourceBytes(t); hi-lo < smallSpan && t.Plan.Len() < smallSpan {
		return f.verified(f.RunPiece(dst, src, t))
	}
	return f.Each(ctx, src, t, func(piece *plan.Task) error { return f.RunPiece(dst, src, piece) })
}

// Check is [hostcopy.Check] for a source in the file's mapping. It also fails if ctx has ended or the file has changed,
// so that a copy can be refused before it writes.
func (f *File) Check(ctx context.Context, src pointer, t *plan.Task) error {
	if err := ctx.Err(); err != nil || !hostcopy.CanFail(t) {
		return f.verified(err)
	}
	return f.Run(ctx, nil, src, t)
}

// verified prefers a change of the file to the error that it may have caused.
func (f *File) verified(err error) error { return cmp.Or(f.Verify(), err) }

// RunPiece is Run for a piece from Each, on the calling goroutine. The piece's destination side may have been changed.
func (f *File) RunPiece(dst, src pointer, piece *plan.Task) error {
	r := reading{File: f, dst: dst, src: src}
	return r.run(piece)
}

// Each cuts a task that is not empty into pieces in normal form, and calls work for each on several goroutines: one for
// each core if the source is cached, and otherwise enough to keep storage busy. They have ended when it returns.
// It then verifies the file.
func (f *File) Each(ctx context.Context, src pointer, t *plan.Task, work func(piece *plan.Task) error) error {
	c := &crew{ctx: ctx, work: work, left: []plan.Task{*t}}
	c.left[0].Normalize()
	lo, hi := sourceBytes(t)
	offset, bits := f.offsetOf(src), max(t.To.Bits(), t.From.Bits())
	c.limit = cachedPiece * 8 / bits

	wanted := min((hi-lo)/leastSpan, copyReaders)
	cold := wanted > 1 && !f.cached(offset+lo, offset+hi, wanted)
	if cold {
		c.limit = max(min(coldPiece*8/bits, t.Plan.Len()/wanted), 1)
	}
	helpers := (t.Plan.Len() - 1) / c.limit
	// Cold copies take cores too, so that a piece is not shared out once more.
	cores := hostcopy.ReserveHelpers(helpers)
	defer hostcopy.ReleaseHelpers(cores)
	if cold {
		c.readersWanted = min(helpers, wanted-1)
	} else {
		for range cores {
			c.helpers.Go(c.help)
		}
	}
	c.lead()
	return f.verified(c.err)
}

// crew is the goroutines that share one task.
type crew struct {
	ctx           context.Context
	work          func(piece *plan.Task) error
	limit         int // elements of a piece
	readersWanted int
	helpers       sync.WaitGroup

	mu   sync.Mutex
	left []plan.Task // a stack, with the start of the file on top
	err  error       // the first
}

// lead works on the caller's goroutine. Between pieces it takes on the readers that other copies have finished with.
func (c *crew) lead() {
	defer c.helpers.Wait()
	var piece plan.Task
	for err := error(nil); c.next(&piece, err); err = c.work(&piece) {
		for ; c.readersWanted > 0; c.readersWanted-- {
			if readers.Add(1) > allReaders {
				readers.Add(-1)
				break
			}
			c.helpers.Go(func() {
				defer readers.Add(-1)
				c.help()
			})
		}
	}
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
	if c.err = cmp.Or(c.err, outcome); c.err != nil || len(c.left) == 0 {
		return false
	}
	if c.err = cancelled; c.err != nil {
		return false
	}
	*piece, c.left = c.left[len(c.left)-1], c.left[:len(c.left)-1]
	var rest plan.Task
	for piece.Plan.Len() > c.limit {
		axis := outermost(piece, true)
		step := piece.Plan.Len() / piece.Plan.Axes[axis].Len
		if !split(piece, &rest, axis, max(c.limit/step, 1)) {
			break
		}
		c.left = append(c.left, rest)
	}
	return true
}
