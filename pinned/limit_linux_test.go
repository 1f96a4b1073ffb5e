package pinned_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/osmem"
	"github.com/tensormem/tensormem/internal/testing/childtest"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

// limited runs test in a process that may lock so many bytes. Root would ignore the limit, so it becomes nobody.
func limited(t *testing.T, size uint64, test func(a *arena.Arena)) {
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
	if limit.Max < size {
		t.Skipf("the hard limit on locked memory is %d bytes", limit.Max)
	}
	childtest.Process{Ulimit: fmt.Sprint("-l ", size>>10)}.Do(t, func() {
		if os.Getuid() == 0 {
			require.NoError(t, syscall.Setuid(65534))
		}
		a := view.Must(pinned.New(pinned.Mlock, arena.Options{}))
		test(a)
		require.NoError(t, a.Close())
		require.Equal(t, osmem.Counts{}, osmem.Count())
		require.Regexp(t, `VmLck:\s+0 kB`, string(view.Must(os.ReadFile("/proc/self/status"))))
	})
}

func TestALowLockedMemoryLimit(t *testing.T) {
	limited(t, 64<<10, func(a *arena.Arena) {
		_, err := view.New[byte](a, mib)
		require.ErrorIs(t, err, arena.ErrTooLarge, "or a waiter would wait for ever")
		for _, part := range []string{"1.0 MiB", "RLIMIT_MEMLOCK is 64 KiB", "ulimit -l"} {
			require.ErrorContains(t, err, part)
		}
		require.Equal(t, osmem.Counts{}, osmem.Count())
		view.Must(view.New[byte](a, 64<<10))
	})
}

func TestTheUsualLockedMemoryLimit(t *testing.T) {
	limited(t, 8*mib, func(a *arena.Arena) {
		require.NoError(t, view.Must(view.New[byte](a, mib)).Free())
		view.Must(view.New[byte](a, 8*mib))
		require.Regexp(t, `VmLck:\s+8192 kB`, string(view.Must(os.ReadFile("/proc/self/status"))))
	})
}
