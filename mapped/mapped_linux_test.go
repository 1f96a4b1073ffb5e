package mapped_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/mapped"
	"github.com/tensormem/tensormem/view"
)

func TestPipeWithNoWriter(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, unix.Mkfifo(path, 0o600))
	_, err := mapped.Open(path)
	require.ErrorIs(t, err, fs.ErrInvalid)
	require.ErrorContains(t, err, "a pipe")
}

// resident is the bytes of a file that are in this process's page tables.
func resident(path string) (size int, err error) {
	smaps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		return 0, err
	}
	_, entry, _ := strings.Cut(string(smaps), path)
	_, entry, _ = strings.Cut(entry, "\nRss:")
	_, err = fmt.Sscanf(entry, "%d kB", &size)
	return size << 10, err
}

func TestUploadKeepsLittleResident(t *testing.T) {
	if os.Getenv("TENSORMEM_TEST_EXEC") != "" {
		t.Skip("under an emulator, resident memory is the emulator's")
	}
	devtest.On(t, devtest.Emulated, func(t *testing.T, r *devtest.Rig) {
		const size, offset = 96 << 20, 212
		f, path := mapBytes(t, make([]byte, offset+size))
		w, d := view.Must(f.Tensor(offset, dtype.F32, size/4)), view.Must(view.Uninit[float32](r.Dev, size/4))

		done, peak := make(chan error, 1), 0
		go func() { done <- hostdev.Upload(r.S, d, w) }()
		for len(done) == 0 {
			peak = max(peak, view.Must(resident(path)))
		}
		require.NoError(t, <-done)
		t.Logf("at most %d bytes of the file were resident, and %d of staging", peak, r.Dev.StagingStats().PeakReserved)
		require.LessOrEqual(t, peak, 12<<20)
		require.Zero(t, view.Must(resident(path)))
		require.LessOrEqual(t, r.Dev.StagingStats().PeakReserved, int64(32<<20))

		const small = 25_000 // elements of each of many tensors
		for k := 0; k+small <= size/4; k += small {
			require.NoError(t, hostdev.UploadAsync(r.S, view.Must(d.Window(k, small)), view.Must(w.Window(k, small))))
		}
		require.Zero(t, view.Must(resident(path)))

		// The measure does see pages that are read and not uploaded.
		require.NoError(t, view.Copy(view.Must(view.Uninit[float32](r.Host, size/16)), view.Must(w.Window(0, size/16))))
		require.GreaterOrEqual(t, view.Must(resident(path)), size/4)
	})
}
