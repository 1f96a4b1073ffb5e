package hostdev_test

import (
	"errors"
	"testing"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/internal/testing/standin"
	"github.com/tensormem/tensormem/view"
	"github.com/stretchr/testify/require"
)

// beside runs a test with another library in the process, and a device that borrows its context.
func beside(t *testing.T, test func(t *testing.T, r *devtest.Rig, other *standin.Foreign, d *hostdev.Device)) {
	for name, primary := range map[string]bool{"primary context": true, "own context": false} {
		t.Run(name, func(t *testing.T) {
			devtest.On(t, devtest.Standin, func(t *testing.T, r *devtest.Rig) {
				other := view.Must(r.Standin.NewForeign(0, primary))
				d := view.Must(hostdev.Borrow(other.Handle()))
				t.Cleanup(func() { require.NoError(t, errors.Join(d.Close(), other.Close())) })
				test(t, r, other, d)
			})
		})
	}
}

func TestBorrowedContextStreamAndMemory(t *testing.T) {
	beside(t, func(t *testing.T, r *devtest.Rig, other *standin.Foreign, d *hostdev.Device) {
		require.Equal(t, other.Handle(), d.Context())
		address := view.Must(other.Alloc(8))
		theirs := view.Must(view.As[uint8](view.Must(view.Wrap(view.Memory{Location: view.Device, Address: address, Size: 8}, dtype.U8, 8))))
		for _, handle := range []driver.Stream{view.Must(other.NewStream()), 0} {
			s := view.Must(d.BorrowStream(uintptr(handle)))
			require.EqualValues(t, handle, s.Handle())
			kernel := func(size int, value byte) error {
				return other.Do(func() error { return r.Standin.LaunchFill(handle, address, size, value) })
			}
			require.NoError(t, errors.Join(hostdev.UploadAsync(s, theirs, holding(t, r, r.Pin, repeated(1, 8))), kernel(4, 2)))
			requireHolds(t, s, []byte{2, 2, 2, 2, 1, 1, 1, 1}, theirs)

			require.NoError(t, errors.Join(kernel(8, 3), s.Sync(t.Context())))
			content := make([]byte, 8)
			require.NoError(t, r.Standin.Read(content, address))
			require.Equal(t, repeated(3, 8), content, "Sync covers the other library's work")
			require.NoError(t, errors.Join(s.Close(), kernel(8, 4)), "the stream outlives Close")
			requireHolds(t, view.Must(d.BorrowStream(uintptr(handle))), repeated(4, 8), theirs)
		}
		require.NoError(t, other.Do(func() error {
			err := hostdev.Upload(r.S, uninitF32(r.Dev, 2), uninitF32(r.Pin, 2))
			current, _ := r.Standin.Thread()
			require.Equal(t, other.Handle(), current, "the caller's context stays current")
			return err
		}))
	})
}

// A kernel that touched the memory of another context would lose the device.
func TestKernelsKeepToTheirOwnContext(t *testing.T) {
	beside(t, func(t *testing.T, r *devtest.Rig, other *standin.Foreign, _ *hostdev.Device) {
		address := view.Must(other.Alloc(24))
		theirs := view.Must(view.As[float32](view.Must(view.Wrap(view.Memory{Location: view.Device, Address: address, Size: 24}, dtype.F32, 2, 3))))
		transposed, ours := view.Must(theirs.Permute(1, 0)), holding(t, r, r.Dev, counting(0, 6), 3, 2)

		require.NoError(t, hostdev.FillAsync(r.S, theirs, 7))
		requireHolds(t, r.S, []float32{7, 7, 7, 7, 7, 7}, theirs)
		require.NoError(t, hostdev.Upload(r.S, theirs, holding(t, r, r.Pin, []uint8{1, 2, 3, 4, 5, 6}, 2, 3), hostdev.Convert))
		requireHolds(t, r.S, []float32{1, 4, 2, 5, 3, 6}, transposed)
		require.NoError(t, hostdev.Copy(r.S, transposed, ours))
		requireHolds(t, r.S, []float32{0, 2, 4, 1, 3, 5}, theirs)
		require.NoError(t, hostdev.Copy(r.S, ours, transposed, view.Affine(0, []float32{2}, []float32{1})))
		requireHolds(t, r.S, []float32{1, 3, 5, 7, 9, 11}, ours)
		require.Equal(t, r.HasKernels() && other.Handle() == r.Dev.Context(), r.S.Stats().Launches > 0)
	})
}

func TestStreamsThatCannotBeBorrowed(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		_, err := r.Dev.BorrowStream(uintptr(driver.PerThread))
		require.ErrorContains(t, err, "hostdev: borrow stream: ")
		_, err = r.Dev.BorrowStream(view.Must(r.Second().NewStream()).Handle())
		require.ErrorContains(t, err, "context")
	})
}

func TestACapturingStreamIsRefused(t *testing.T) {
	beside(t, func(t *testing.T, r *devtest.Rig, other *standin.Foreign, d *hostdev.Device) {
		handle := view.Must(other.NewStream())
		s, own := view.Must(d.BorrowStream(uintptr(handle))), view.Must(d.NewStream())
		h, dst := holding(t, r, r.Pin, counting(1, 4)), view.Must(view.New[float32](d, 4))
		end := r.Standin.Capture(handle)
		_, borrow := d.BorrowStream(uintptr(handle))
		_, record := s.Record()
		for _, err := range []error{
			borrow, record, s.Sync(t.Context()), hostdev.UploadAsync(s, dst, h), hostdev.ZeroAsync(s, dst),
			hostdev.Upload(s, dst, view.Must(view.Of(counting(1, 4), 4))), hostdev.Download(s, h, dst),
			s.Run(nil, nil, func(hostdev.Launch) error { return nil }),
		} {
			require.ErrorContains(t, err, "captur")
		}
		t.Log("other streams go on, with new slabs too")
		requireHolds(t, own, make([]float32, 4), dst)
		require.NoError(t, errors.Join(view.Must(view.New[float32](d, 1<<20)).Free(), d.Trim()))
		end()
		require.NoError(t, hostdev.Upload(s, dst, h))
		requireHolds(t, s, counting(1, 4), dst)
	})
}

func TestOurContextAndStreamCanBeLent(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		d := r.Dev
		if r.Kind != devtest.Emulated {
			d = view.Must(hostdev.Borrow(r.Dev.Context()))
			defer d.Close()
		}
		s, ours := view.Must(d.BorrowStream(r.S.Handle())), uninitF32(r.Dev, 4)
		require.NoError(t, hostdev.UploadAsync(s, ours, holding(t, r, r.Pin, counting(1, 4))))
		requireHolds(t, r.S, counting(1, 4), ours)
		require.NoError(t, s.Close())
		requireHolds(t, r.S, counting(1, 4), ours)
	})
}

// Close waits for what was queued through the handle, which the stream knows nothing of.
func TestClosingALentStreamHoldsUpNothingElse(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		d := view.Must(view.Uninit[uint8](r.Dev, 4))
		lent := view.Must(r.Dev.BorrowStream(r.S.Handle()))
		release := r.Hold(r.S)
		require.NoError(t, runFill(r, lent, d, 5))
		result := blocked(t, r.S.Close)
		s := r.NewStream()
		requireHolds(t, s, make([]float32, 1<<20), view.Must(view.New[float32](r.Dev, 1<<20)))
		release()
		requireHolds(t, s, repeated(5, 4), d)
		require.NoError(t, errors.Join(result(), lent.Close()))
	})
}
