package hostcopy

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/tensormem/tensormem/internal/plan"
)

const (
	shareSize      = 1 << 20 // the bytes, read and written, for which one more thread is worth waking
	defaultThreads = 16      // more do not add memory bandwidth
	partsPerThread = 4       // so that a thread that starts late leaves its share to the others
)

var (
	threadLimit atomic.Int64
	helpers     atomic.Int64 // goroutines now helping any caller

	// idle keeps teams for reuse. A sync.Pool would drop them at collections.
	idle struct {
		sync.Mutex
		first *team
	}
)

// SetThreads limits the cores that large work uses, the caller's included, and returns the previous limit. A limit of
// 0 or less is the default, reported as 0. GOMAXPROCS always caps it. Concurrent calls share one set of extra cores.
func SetThreads(n int) (previous int) { return int(threadLimit.Swap(int64(max(n, 0)))) }

// Threads returns the limit that SetThreads set, or 0 for the default.
func Threads() int { return int(threadLimit.Load()) }

// ReleaseHelpers gives back what ReserveHelpers returned.
func ReleaseHelpers(n int) { helpers.Add(int64(-n)) }

// ReserveHelpers reserves up to want cores beside the caller's, and returns how many it got.
func ReserveHelpers(want int) int {
	limit := threadLimit.Load()
	if limit == 0 {
		limit = defaultThreads
	}
	limit = min(limit, int64(runtime.GOMAXPROCS(0))) - 1
	for {
		busy := helpers.Load()
		n := min(int64(want), limit-busy)
		if n <= 0 {
			return 0
		}
		if helpers.CompareAndSwap(busy, busy+n) {
			return int(n)
		}
	}
}

// team is a job that is cut along one axis into parts, which goroutines take in order. They end with the call, so none
// is left for a leak check to find, and the runtime recycles them.
type team struct {
	job        job
	task       plan.Task
	axis, step int
	taken      atomic.Int64 // parts
	done       sync.WaitGroup
	help       func() // made once, since a go statement with a receiver allocates
	next       *team

	mu     sync.Mutex
	err    error // of the earliest part that failed
	failed int   // where that part starts
}

// share runs task on up to want goroutines.
func (j *job) share(task *plan.Task, want int) error {
	n := ReserveHelpers(want - 1)
	if n == 0 {
		return j.run(task)
	}
	defer ReleaseHelpers(n)
	return j.runTeam(task, n)
}

// runTeam runs task on this goroutine and n more.
func (j *job) runTeam(task *plan.Task, n int) error {
	t := takeTeam()
	t.job, t.task = *j, *task
	t.axis, t.step = cut(&task.Plan, (n+1)*partsPerThread)
	t.taken.Store(0)
	t.done.Add(n)
	for range n {
		go t.help()
	}
	t.work()
	t.done.Wait()

	err := t.err
	t.job, t.task, t.err = job{}, plan.Task{}, nil
	idle.Lock()
	t.next, idle.first = idle.first, t
	idle.Unlock()
	return err
}

func takeTeam() *team {
	idle.Lock()
	defer idle.Unlock()
	if t := idle.first; t != nil {
		idle.first = t.next
		return t
	}
	t := new(team)
	t.help = func() {
		t.work()
		t.done.Done()
	}
	return t
}

// cut chooses the axis along which to divide p into about that many parts, and the length of a part. It takes the
// outermost axis that leaves long stretches on both sides, so that threads seldom meet in a cache line.
func cut(p *plan.Plan, parts int) (axis, step int) {
	const stretch = 256 // elements
	for k, a := range p.Axes[:p.Rank] {
		if a.Len >= parts && (a.Src == 0 || a.Len/parts*abs(a.Src) >= stretch) {
			axis = k
			break
		}
		if a.Len > p.Axes[axis].Len {
			axis = k
		}
	}
	step = (p.Axes[axis].Len + parts - 1) / parts
	if step > line {
		step = (step + line - 1) &^ (line - 1)
	}
	return axis, step
}

func (t *team) work() {
	whole := t.task.Plan.Axes[t.axis]
	for {
		first := int(t.taken.Add(1)-1) * t.step
		if first >= whole.Len {
			return
		}
		part := t.task
		part.Narrow(t.axis, first, min(first+t.step, whole.Len))
		part.Normalize()
		if err := t.job.run(&part); err != nil {
			t.mu.Lock()
			if t.err == nil || first < t.failed {
				t.err, t.failed = err, first
			}
			t.mu.Unlock()
			return
		}
	}
}
