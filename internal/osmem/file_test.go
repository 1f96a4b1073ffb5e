package osmem

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func randomFile(t *testing.T, size int) (f *os.File, contents []byte) {
	t.Helper()
	contents = make([]byte, size)
	_, err := rand.NewChaCha8([32]byte{}).Read(contents)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "weights")
	require.NoError(t, os.WriteFile(path, contents, 0o600))
	f, err = os.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f, contents
}

func TestMapFile(t *testing.T) {
	before := Count()
	f, contents := randomFile(t, 3*PageSize+5)
	b, err := MapFile(f, len(contents))
	require.NoError(t, err)
	require.NoError(t, f.Close())
	assert.Equal(t, contents, b)
	assert.Equal(t, len(b), cap(b))
	assert.True(t, faults(func() { b[0] = 1 }), "the mapping is writable")

	Evict(b[7:])
	assert.Equal(t, contents, b)

	assert.ErrorContains(t, UnmapFile(b[:1]), "not a live file mapping")
	assert.ErrorContains(t, UnmapFile(b[PageSize:]), "not a live file mapping")
	require.NoError(t, UnmapFile(b))
	assert.True(t, unreadable(b))
	assert.ErrorContains(t, UnmapFile(b), "not a live file mapping")
	assert.Equal(t, before, Count())
}

func TestMapFileRefusals(t *testing.T) {
	f, _ := randomFile(t, 10)
	for _, size := range []int{-1, 11} {
		_, err := MapFile(f, size)
		assert.ErrorContains(t, err, "the file has 10 bytes")
	}
	_, err := MapFile(nil, 1)
	assert.ErrorContains(t, err, "the file is nil")

	dir, err := os.Open(t.TempDir())
	require.NoError(t, err)
	defer dir.Close()
	_, err = MapFile(dir, 1)
	assert.ErrorContains(t, err, "not a regular file")

	FailMap(1, false)
	_, err = MapFile(f, 10)
	assert.ErrorIs(t, err, ErrNoMemory)

	require.NoError(t, f.Close())
	_, err = MapFile(f, 10)
	assert.Error(t, err)
}

func TestEmptyFileNeedsNoMapping(t *testing.T) {
	f, _ := randomFile(t, 0)
	b, err := MapFile(f, 0)
	require.NoError(t, err)
	assert.Empty(t, b)
	Evict(b)
	assert.NoError(t, UnmapFile(b))
}

func TestFileCallsLeaveOtherMemoryAlone(t *testing.T) {
	b := mustMap(t, PageSize).Bytes()
	b[0] = 1
	Evict(b)
	assert.Error(t, UnmapFile(b))
	assert.EqualValues(t, 1, b[0])
}
