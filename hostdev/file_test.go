package hostdev_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/mapped"
	"github.com/tensormem/tensormem/view"
)

// matrixFile returns a matrix of several chunks in a file, and the same in memory. The test closes the file.
func matrixFile(t *testing.T, rows int) (f *mapped.File, inFile, inMemory view.Tensor) {
	const columns, offset = 2048, 13
	data, path := model.Noise(1, offset+rows*columns), filepath.Join(t.TempDir(), "weights")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	f = view.Must(mapped.Open(path))
	return f, view.Must(f.Tensor(offset, dtype.U8, rows, columns)), view.Must(view.Over(data, offset, rows, columns)).Tensor()
}

func TestChunksOfAFileAreFilledAtOnceAndArriveWhole(t *testing.T) {
	const rows = 2100
	whole := func(w view.Tensor) view.Tensor { return w }
	backwards := make([]int, rows)
	for k := range backwards {
		backwards[k] = rows - 1 - k
	}
	devtest.EachPlatform(t, func(t *testing.T, r *devtest.Rig) {
		f, inFile, inMemory := matrixFile(t, rows)
		defer f.Close()
		for name, c := range map[string]struct {
			cut    func(view.Tensor) view.Tensor
			to     dtype.DType
			option view.Option
		}{
			"dense":      {cut: whole, to: dtype.U8},
			"widened":    {cut: whole, to: dtype.U16},
			"picked":     {cut: whole, to: dtype.U8, option: view.Pick(0, nil, backwards)},
			"columns":    {cut: func(w view.Tensor) view.Tensor { return view.Must(w.Slice(1, 5, 1030)) }, to: dtype.U8},
			"transposed": {cut: func(w view.Tensor) view.Tensor { return view.Must(w.Permute(1, 0)) }, to: dtype.U8},
			"repeated":   {cut: func(w view.Tensor) view.Tensor { return view.Must(w.Broadcast(2, rows, 2048)) }, to: dtype.U8},
		} {
			dims := c.cut(inFile).Shape().Dims()
			d, got, want := view.Must(view.UninitTensor(r.Dev, c.to, dims...)), view.Must(view.UninitTensor(r.Host, c.to, dims...)),
				view.Must(view.UninitTensor(r.Host, c.to, dims...))
			before := r.S.Stats().Uploaded
			require.NoError(t, hostdev.UploadAsync(r.S, d, c.cut(inFile), hostdev.Convert, c.option), name)
			if name == "repeated" {
				require.EqualValues(t, inFile.Size(), r.S.Stats().Uploaded-before)
			}
			require.NoError(t, hostdev.Download(r.NewStream(), got, d), name)
			require.NoError(t, view.Convert(want, c.cut(inMemory), c.option), name)
			require.NoError(t, model.SameBytes(view.Must(got.Bytes()), view.Must(want.Bytes())), name)
		}
	}, devtest.WithKernels, devtest.NoKernels)
}

func TestUploadOfAFileIsCancelledOnAStalledStream(t *testing.T) {
	devtest.On(t, devtest.Emulated, func(t *testing.T, r *devtest.Rig) {
		f, w, _ := matrixFile(t, 32<<10)
		defer f.Close()
		d := view.Must(view.UninitTensor(r.Dev, dtype.U8, w.Shape().Dims()...))
		release := r.Hold(r.S)
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			defer cancel()
			for r.S.Stats().Staged == 0 && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
		}()
		err := hostdev.Upload(r.S, d, w, view.WithContext(ctx))
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, view.ErrPartial)
		require.Less(t, r.S.Stats().Staged, int64(w.Size()))
		release()
		require.ErrorIs(t, d.Wait(), view.ErrDamaged)
		require.NoError(t, hostdev.Upload(r.S, d, w))
		require.NoError(t, d.Wait())
	})
}
