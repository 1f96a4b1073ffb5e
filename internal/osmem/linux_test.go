//go:build linux

package osmem

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensormem/tensormem/internal/race"
	"github.com/tensormem/tensormem/internal/testing/childtest"
)

func skipUnderEmulation(t *testing.T) {
	t.Helper()
	if os.Getenv("TENSORMEM_TEST_EXEC") != "" {
		t.Skip("an emulator does not pass memory limits and advice on to the kernel")
	}
}

// runChild runs the test again in a process of its own.
func runChild(t *testing.T) (output string, err error) {
	t.Helper()
	skipUnderEmulation(t)
	// With one processor and one malloc arena, the child's address space stays still.
	return childtest.Process{Env: []string{"GOMAXPROCS=1", "MALLOC_ARENA_MAX=1"}}.Run(t)
}

// inChild reports whether this process is the test's own. If it is not, the
// test must pass in one that is.
func inChild(t *testing.T) bool {
	t.Helper()
	if childtest.Inside() {
		return true
	}
	out, err := runChild(t)
	require.NoError(t, err, out)
	require.Contains(t, out, "--- PASS: "+t.Name())
	return false
}

// status returns a size in bytes from the kernel's account of this process.
func status(t *testing.T, field string) int {
	t.Helper()
	text, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	_, value, _ := strings.Cut(string(text), field+":")
	var kib int
	_, err = fmt.Sscan(value, &kib)
	require.NoError(t, err)
	return kib << 10
}

// resident returns how many bytes of b this process has in its page tables.
func resident(t *testing.T, b []byte) (size int) {
	t.Helper()
	f, err := os.Open("/proc/self/pagemap")
	require.NoError(t, err)
	defer f.Close()
	entries := make([]byte, len(b)/PageSize*8)
	_, err = f.ReadAt(entries, int64(address(b))/int64(PageSize)*8)
	require.NoError(t, err)
	for ; len(entries) > 0; entries = entries[8:] {
		size += int(binary.NativeEndian.Uint64(entries)>>63) * PageSize
	}
	return size
}

func setSoftLimit(t *testing.T, resource, size int) {
	t.Helper()
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(resource, &limit))
	limit.Cur = min(uint64(size), limit.Max)
	require.NoError(t, unix.Setrlimit(resource, &limit))
}

// limitAddresses does what `ulimit -v` does, leaving room bytes. It first
// gives the runtime spare heap and threads, as it dies if it cannot map them.
func limitAddresses(t *testing.T, room int) {
	t.Helper()
	const threads = 4
	runtime.KeepAlive(make([]byte, 16<<20))
	runtime.GC()
	var started, done sync.WaitGroup
	started.Add(threads)
	for range threads {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			started.Wait()
		})
	}
	done.Wait()
	setSoftLimit(t, unix.RLIMIT_AS, status(t, "VmSize")+room)
	t.Cleanup(func() { setSoftLimit(t, unix.RLIMIT_AS, math.MaxInt) })
}

func TestLargeMappingsSuitHugePages(t *testing.T) {
	skipUnderRace(t)
	for pages := range 5 {
		assert.Zero(t, misalignment(mustMap(t, HugePage+pages*PageSize).Bytes(), HugePage))
	}
	skipUnderEmulation(t)
	modes, err := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled")
	if err != nil {
		assert.Empty(t, HugePages())
		return
	}
	assert.Contains(t, string(modes), "["+HugePages()+"]")
	areas, err := os.ReadFile("/proc/self/smaps")
	require.NoError(t, err)
	assert.Regexp(t, `VmFlags:.* hg`, string(areas))
}

func TestPagesArriveWithTouchAndLeaveWithRelease(t *testing.T) {
	skipUnderRace(t)
	skipUnderEmulation(t)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	for _, size := range []int{PageSize, HugePage + PageSize, 3*touchShare + PageSize} {
		for threads := range 3 {
			m := mustMap(t, size)
			b := m.Bytes()
			assert.Zero(t, resident(t, b))
			Touch(b, threads-1, threads)
			assert.Equal(t, size, resident(t, b))
			require.NoError(t, m.Release())
			assert.Zero(t, resident(t, b))
		}
	}
}

func TestDiscardedPagesLeaveRAM(t *testing.T) {
	skipUnderEmulation(t)
	m := mustMap(t, 2*HugePage)
	b := m.Bytes()
	Touch(b, -1, 1)
	require.Zero(t, NotResident(b))
	require.NoError(t, m.Discard(PageSize, HugePage))
	require.Equal(t, HugePage-PageSize, NotResident(b[1:]))
	require.Equal(t, HugePage+PageSize, resident(t, b))
}

func TestEvictRoundsOutward(t *testing.T) {
	skipUnderEmulation(t)
	f, contents := randomFile(t, 4*PageSize)
	b, err := MapFile(f, len(contents))
	require.NoError(t, err)
	require.Equal(t, contents, b)
	require.Equal(t, len(b), resident(t, b))
	Evict(b[2*PageSize-1 : 2*PageSize+1])
	assert.Zero(t, resident(t, b[PageSize:3*PageSize]))
	assert.Equal(t, 2*PageSize, resident(t, b))
	require.NoError(t, UnmapFile(b))
}

func TestLockLimitOfAnUnprivilegedUser(t *testing.T) {
	if !inChild(t) {
		return
	}
	setSoftLimit(t, unix.RLIMIT_MEMLOCK, 64<<10)
	b := mustMap(t, 1<<20).Bytes()
	if os.Getuid() == 0 {
		_, limited := LockLimit()
		require.Equal(t, limited, sysLock(b) != nil, "LockLimit and the kernel disagree about root")
		require.NoError(t, sysUnlock(b))
		require.NoError(t, syscall.Setuid(65534))
	}
	limit, limited := LockLimit()
	assert.True(t, limited)
	assert.EqualValues(t, 64<<10, limit)

	err := Lock(b)
	require.ErrorIs(t, err, ErrNoMemory)
	for _, part := range []string{"1.0 MiB", "RLIMIT_MEMLOCK is 64 KiB", "ulimit -l", "LimitMEMLOCK", "--ulimit memlock"} {
		assert.ErrorContains(t, err, part)
	}
	assert.Zero(t, Count().Locked)
	assert.Zero(t, status(t, "VmLck"))

	require.NoError(t, Lock(b[:limit]))
	assert.EqualValues(t, limit, status(t, "VmLck"))
	require.NoError(t, Unlock(b[:limit]))
	assert.Zero(t, status(t, "VmLck"))

	// With a limit of zero the kernel answers EPERM instead.
	setSoftLimit(t, unix.RLIMIT_MEMLOCK, 0)
	assert.ErrorIs(t, Lock(b), ErrNoMemory)
}

func TestAddressLimitIsAnError(t *testing.T) {
	if !inChild(t) {
		return
	}
	limitAddresses(t, 512<<20)
	var held []*Mapping
	m, err := Map(40 << 20)
	for ; err == nil; m, err = Map(40 << 20) {
		held = append(held, m)
		require.Less(t, len(held), 13)
	}
	require.ErrorIs(t, err, ErrNoMemory)
	require.NotEmpty(t, held)
	assert.EqualValues(t, len(held), Count().Mappings)
	for _, m := range held {
		require.NoError(t, m.Release())
	}
	assert.LessOrEqual(t, released.size, sysAddressLimit()/quarantineShare)
	if !race.Enabled { // The Go heap never gives addresses back.
		mustMap(t, 400<<20)
	}
}

func TestQuarantineGivesWayToARequest(t *testing.T) {
	skipUnderRace(t)
	if !inChild(t) {
		return
	}
	require.NoError(t, mustMap(t, 512<<20).Release())
	limitAddresses(t, 256<<20)
	assert.Zero(t, misalignment(mustMap(t, 600<<20).Bytes(), HugePage))
}

func TestAlignmentGivesWayToARequest(t *testing.T) {
	skipUnderRace(t)
	if !inChild(t) {
		return
	}
	limitAddresses(t, 64<<20+HugePage*3/4)
	mustMap(t, 64<<20)
}

func TestQuarantineIsBoundedInSize(t *testing.T) {
	skipUnderRace(t)
	skipUnderEmulation(t)
	const size = 256 << 20
	released.drain()
	for range quarantineSize/size + 3 {
		require.NoError(t, mustMap(t, size).Release())
	}
	assert.EqualValues(t, min(quarantineSize, sysAddressLimit()/quarantineShare)/size, released.count)
}

func TestUseAfterReleaseEndsTheProcess(t *testing.T) {
	skipUnderRace(t)
	if childtest.Inside() {
		m := mustMap(t, PageSize)
		stale := m.Bytes()
		require.NoError(t, m.Release())
		stale[0] = 1
		return
	}
	out, err := runChild(t)
	assert.Error(t, err)
	assert.Contains(t, out, "unexpected fault address")
}
