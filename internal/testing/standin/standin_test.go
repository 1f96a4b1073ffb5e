package standin_test

import (
	"debug/elf"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tensormem/tensormem/internal/testing/standin"
	"github.com/stretchr/testify/require"
)

// What the stand-in has in common with the emulated device is tested in package driver.

func TestVariantsExportTheirBatchCalls(t *testing.T) {
	standin.Require(t)
	for v, want := range map[standin.Variant][2]bool{
		standin.CUDA13: {true, true}, standin.CUDA128: {true, false}, standin.NoBatch: {false, false},
	} {
		dir := filepath.Join(t.TempDir(), "new folder")
		path, err := standin.Build(dir, v)
		require.NoError(t, err)
		require.Equal(t, filepath.Join(dir, "libcuda.so.1"), path)
		file, err := elf.Open(path)
		require.NoError(t, err)
		soname, err := file.DynString(elf.DT_SONAME)
		require.NoError(t, err)
		require.Equal(t, []string{"libcuda.so.1"}, soname)
		symbols, err := file.DynamicSymbols()
		require.NoError(t, err)
		for i, name := range []string{"cuMemcpyBatchAsync", "cuMemcpyBatchAsync_v2"} {
			require.Equal(t, want[i], slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == name }), "%s in %s", name, v)
		}
		require.NoError(t, file.Close())
	}
}

func TestBuildSaysWhatIsWrong(t *testing.T) {
	standin.Require(t)
	_, err := standin.Build(t.TempDir(), "cuda9")
	require.ErrorContains(t, err, "the variants are")
	t.Setenv("CC", filepath.Join(t.TempDir(), "cc"))
	_, err = standin.Build(t.TempDir(), standin.CUDA13)
	require.ErrorContains(t, err, "needs a C compiler")
}

func TestContextsAndCapturesAreEnforced(t *testing.T) {
	c := standin.Require(t)
	before := c.Counters()
	foreign, err := c.NewForeign(0, false)
	require.NoError(t, err)
	s, err := foreign.NewStream()
	require.NoError(t, err)
	addr, err := foreign.Alloc(1)
	require.NoError(t, err)
	launch := func() error { return c.LaunchFill(s, addr, 1, 0) }

	err = foreign.Do(func() error {
		result := make(chan error)
		go func() { result <- launch() }()
		return <-result
	})
	require.ErrorContains(t, err, "INVALID_CONTEXT", "another thread has no context")

	end := c.Capture(s)
	require.Error(t, foreign.Do(launch))
	_, err = foreign.Alloc(1)
	require.ErrorContains(t, err, "STREAM_CAPTURE_UNSUPPORTED")
	end()

	require.NoError(t, foreign.Close())
	before.Violations += 3
	require.Equal(t, before, c.Counters())
}

func TestTheLastReleaseEndsAContext(t *testing.T) {
	c := standin.Require(t)
	before := c.Counters()
	ctx, err := c.Driver().Open(0)
	require.NoError(t, err)
	s, err := ctx.Enter()
	require.NoError(t, err)
	addr, err := s.Alloc(1)
	require.NoError(t, err)
	s.Exit()
	require.NoError(t, ctx.Close())
	require.Error(t, c.Read(make([]byte, 1), addr))
	before.Violations++
	require.Equal(t, before, c.Counters())
}
