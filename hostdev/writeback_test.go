package hostdev_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/driver/emulated"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

func requireNoTemporaries(t *testing.T, r *devtest.Rig) {
	t.Helper()
	require.Zero(t, r.Dev.Stats().Live)
	require.Zero(t, r.Dev.StagingStats().Live)
}

// zeroing is a function for WriteBack that zeroes every tensor, and then ends as end does.
func zeroing(s *hostdev.Stream, end func() error) func([]view.Tensor) error {
	return func(tensors []view.Tensor) (err error) {
		for _, d := range tensors {
			err = errors.Join(err, hostdev.ZeroAsync(s, d))
		}
		return errors.Join(err, end())
	}
}

func TestWriteBackMovesWhatTheModeRequires(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		read, write, discard, both := []int32{1, 2}, []int32{3, 4, 5, 6}, []int32{7, 8, 9, 10, 11, 12, 13, 14}, []int32{15}
		var kept view.Tensor
		up, down, _ := r.Moved(func() {
			require.NoError(t, hostdev.WriteBack(r.S, []hostdev.Access{
				hostdev.Use(read, hostdev.Read), hostdev.Use(write, hostdev.Write, 2, -1), hostdev.Use(discard, hostdev.Discard, 4, 2),
				hostdev.Use(both, hostdev.ReadWrite), hostdev.Use([]int32(nil), hostdev.ReadWrite),
			}, func(d []view.Tensor) error {
				require.ErrorIs(t, hostdev.ZeroAsync(r.S, d[0]), view.ErrReadOnly)
				kept = d[1]
				err := errors.Join(
					hostdev.CopyAsync(r.S, view.Must(d[1].Index(0, 1)), d[0]),
					hostdev.CopyAsync(r.S, d[2], view.Must(d[0].Broadcast(4, 2))),
					hostdev.CopyAsync(r.S, view.Must(d[2].Window(0, 1)), d[3]),
					hostdev.ZeroAsync(r.S, d[3]), d[3].Free())
				clear(d)
				return err
			}))
		})
		require.Equal(t, [][]int32{{1, 2}, {3, 4, 1, 2}, {15, 2, 1, 2, 1, 2, 1, 2}, {0}}, [][]int32{read, write, discard, both})
		require.Equal(t, [2]int64{4 * (2 + 4 + 1), 4 * (4 + 8 + 1)}, [2]int64{up, down})
		require.ErrorIs(t, kept.Err(), view.ErrFreed)
		requireNoTemporaries(t, r)
	})
}

func TestWriteBackWritesNothingIfTheFunctionFails(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		data := []int32{1, 2}
		uses := []hostdev.Access{hostdev.Use(data, hostdev.ReadWrite)}
		require.ErrorIs(t, hostdev.WriteBack(r.S, uses, zeroing(r.S, func() error { return context.Canceled })), context.Canceled)
		require.PanicsWithValue(t, "kernel", func() { _ = hostdev.WriteBack(r.S, uses, zeroing(r.S, func() error { panic("kernel") })) })
		require.Equal(t, []int32{1, 2}, data)
		require.Zero(t, r.S.Stats().Downloaded)
		requireNoTemporaries(t, r)
	})
}

func TestWriteBackIsAllOrNothing(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		small, large, last := []byte{1}, slices.Repeat([]byte{2}, 16<<20), []byte{3} // with small, more than waits in pinned memory
		uses := []hostdev.Access{hostdev.Use(small, hostdev.Write), hostdev.Use(large, hostdev.Discard), hostdev.Use(last, hostdev.Discard)}
		ends := func() [4]byte { return [4]byte{small[0], large[0], large[len(large)-1], last[0]} }
		for nth := 1; ; nth++ {
			err := hostdev.WriteBack(r.S, uses, zeroing(r.S, func() error { r.Fail(emulated.Transfer, nth, false); return nil }))
			requireNoTemporaries(t, r)
			if err == nil {
				require.Greater(t, nth, 4, "the large slice comes in several chunks")
				break
			}
			require.Equal(t, [4]byte{1, 2, 2, 3}, ends(), "call %d failed", nth)
		}
		require.Zero(t, ends())
	})
}

func TestWriteBackWritesNothingIfTheDeviceIsLost(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		data := []int32{1, 2}
		err := hostdev.WriteBack(r.S, []hostdev.Access{hostdev.Use(data, hostdev.Discard)}, zeroing(r.S, func() error { r.Lose(); return nil }))
		require.ErrorIs(t, err, hostdev.ErrLost)
		require.Equal(t, []int32{1, 2}, data)
	})
}

func TestWriteBackRefusesBeforeRunning(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		data := []int32{1, 2, 3, 4}
		refused := func(s *hostdev.Stream, second hostdev.Access) error {
			return hostdev.WriteBack(s, []hostdev.Access{hostdev.Use(data[:2], hostdev.Write), second}, func([]view.Tensor) error {
				return errors.New("it ran")
			})
		}
		require.ErrorIs(t, refused(r.S, hostdev.Use(data[1:], hostdev.Discard)), view.ErrOverlap)
		require.ErrorIs(t, refused(r.S, hostdev.Use(data, hostdev.Read, 3)), shape.ErrMismatch)
		require.ErrorIs(t, refused(r.S, hostdev.Use(data, hostdev.ReadWrite+1)), shape.ErrInvalid)
		require.ErrorIs(t, refused(r.S, hostdev.Access{}), shape.ErrInvalid)
		require.ErrorIs(t, refused(nil, hostdev.Use(data, hostdev.Read)), view.ErrInvalid)
		if e := r.Dev.Emulator(); e != nil {
			e.FailAllocation(2)
			require.ErrorIs(t, refused(r.S, hostdev.Use(data[2:], hostdev.Write)), arena.ErrNoMemory)
		}
		require.Zero(t, r.S.Stats())
		requireNoTemporaries(t, r)
	})
}

func TestWriteBackReadsOldValuesOfAnOverlap(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		data := []int32{1, 2, 3, 4}
		require.NoError(t, hostdev.WriteBack(r.S, []hostdev.Access{hostdev.Use(data[1:], hostdev.Discard), hostdev.Use(data[:3], hostdev.Read)},
			func(d []view.Tensor) error { return hostdev.CopyAsync(r.S, d[0], d[1]) }))
		require.Equal(t, []int32{1, 1, 2, 3}, data)
	})
}

func TestWriteBackGivesValidBools(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		flags := make([]bool, 4)
		require.NoError(t, hostdev.WriteBack(r.S, []hostdev.Access{hostdev.Use(flags, hostdev.Discard)}, func(d []view.Tensor) error {
			return hostdev.Upload(r.S, view.Must(d[0].Reinterpret(dtype.U8)), view.Must(view.Of([]byte{0, 1, 2, 0xFF}, 4)))
		}))
		require.Equal(t, []byte{0, 1, 1, 1}, view.Must(view.Must(view.Of(flags, 4)).Tensor().ConstBytes()))
	})
}
