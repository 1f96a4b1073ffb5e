package devtest_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/childtest"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/internal/testing/standin"
	"github.com/tensormem/tensormem/view"
	"github.com/stretchr/testify/require"
)

func TestRig(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		require.Equal(t, r.Kind == devtest.Emulated, r.Dev.Info().Emulated)
		h, d := view.Must(view.New[float32](r.Pin, 4)), view.Must(view.New[float32](r.Dev, 4))
		up, down, calls := r.Moved(func() { require.NoError(t, hostdev.Upload(r.S, d, h)) })
		require.Equal(t, []int64{16, 0, 1}, []int64{up, down, calls})
	})
}

func TestHold(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		r.Hold(r.S)
		require.NoError(t, hostdev.ZeroAsync(r.S, view.Must(view.Uninit[float32](r.Dev, 4))))
		require.False(t, view.Must(view.Must(r.S.Record()).Done()))
		require.NotEqual(t, r.Dev.Info().Ordinal, r.Second().Info().Ordinal)
	})
}

// A stand-in on the library path plays the system's driver.
func TestLegs(t *testing.T) {
	if runtime.GOOS != "linux" || os.Getenv("TENSORMEM_TEST_EXEC") != "" || os.Getenv("TENSORMEM_TEST_DEVICE") != "" {
		t.Skip("it compiles a library and runs this program with it")
	}
	library := view.Must(standin.Build(t.TempDir(), standin.CUDA13))
	run := func(env ...string) (string, error) {
		cmd := childtest.Process{Env: env}.Command(t, "-test.v", "-test.run=^Test(Rig|Hold)$")
		cmd.Dir = t.TempDir()
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	driver := "LD_LIBRARY_PATH=" + filepath.Dir(library)

	out, err := run(driver)
	require.NoError(t, err, out)
	for _, leg := range []string{"PASS: TestRig/emulated", "PASS: TestRig/standin", "PASS: TestRig/hardware", "PASS: TestHold/standin", "SKIP: TestHold/hardware"} {
		require.Contains(t, out, leg)
	}

	out, err = run(driver, "TENSORMEM_TEST_DEVICE=hardware", "PATH=", "CC=")
	require.NoError(t, err, out)
	require.Contains(t, out, "PASS: TestRig/hardware")
	require.NotContains(t, out, "/standin")
	require.NotContains(t, out, "/emulated")

	out, err = run("TENSORMEM_TEST_DEVICE=hardware", "LD_LIBRARY_PATH=", "CUDA_VISIBLE_DEVICES=-1")
	require.Error(t, err, out)
	require.Contains(t, out, "FAIL: TestRig/hardware")

	out, err = run("TENSORMEM_TEST_DEVICE=gpu")
	require.Error(t, err, out)
	require.Contains(t, out, `TENSORMEM_TEST_DEVICE is "gpu"`)
}
