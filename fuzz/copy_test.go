package fuzz

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/view"
)

// FuzzCopy makes one copy between any two layouts and locations. Every byte of both buffers is compared, so the gaps and
// the ends are canaries.
func FuzzCopy(f *testing.F) {
	r := newRig(f)
	s := r.streams[0]
	onTapes(f, 96, func(t *testing.T, tape *model.Tape) {
		to := model.One(tape.Pick, view.Host, view.Device, view.Pinned, view.Device)
		from := model.One(tape.Pick, view.Host, view.Device, view.Pinned)
		shared := to == from && tape.Pick(2) == 1
		c := model.DrawCopy(tape.Pick)
		filled := func(where view.Location, seed uint64) (view.Tensor, []byte) {
			data := model.Noise(seed, c.BufferSize())
			return r.holding(t, where, data), data
		}
		dstWhole, dstData := filled(to, 1)
		srcWhole, srcData := dstWhole, dstData
		if !shared {
			srcWhole, srcData = filled(from, 2)
		}
		dst, src, err := c.Operands(dstWhole.Buffer(), srcWhole.Buffer())
		require.NoError(t, err)

		before := s.Stats()
		require.NoError(t, move(s, dst, src), "%+v", c)
		after := s.Stats()
		var up, down int
		if to == view.Device && from != view.Device {
			up = c.Moved()
		} else if from == view.Device && to != view.Device {
			down = c.Moved()
		}
		require.Equal(t, int64(up), after.Uploaded-before.Uploaded, "bytes uploaded: %+v", c)
		require.Equal(t, int64(down), after.Downloaded-before.Downloaded, "bytes downloaded: %+v", c)
		if dst.Len() == 0 {
			require.Equal(t, before, after, "an empty copy reached the driver: %+v", c)
		}
		require.NoError(t, model.SameBytes(contents(t, s, dstWhole), c.Result(dstData, srcData)), "%s to %s: %+v", from, to, c)
		if !shared {
			require.NoError(t, model.SameBytes(contents(t, s, srcWhole), srcData), "the source changed: %+v", c)
		}
	})
}

// FuzzCopyOptions is FuzzCopy with conversions, picks, scales and pad values, with the kernels on or off.
func FuzzCopyOptions(f *testing.F) {
	r := newRig(f)
	s := r.streams[0]
	onTapes(f, 160, func(t *testing.T, tape *model.Tape) {
		to := model.One(tape.Pick, view.Host, view.Device, view.Pinned, view.Device)
		from := model.One(tape.Pick, view.Host, view.Device, view.Pinned)
		shared := to == from && tape.Pick(2) == 1
		r.device.Emulator().SetKernels(tape.Pick(3) != 1)
		c := model.DrawCopyWithOptions(tape.Pick)
		srcData := model.Noise(2, c.BufferSize())
		c.SetValues(srcData, uint64(tape.Pick(64)))
		srcWhole := r.holding(t, from, srcData)
		dstWhole, dstData := srcWhole, srcData
		if !shared {
			dstData = model.Noise(1, c.BufferSize())
			dstWhole = r.holding(t, to, dstData)
		}
		dst, src, err := c.Operands(dstWhole.Buffer(), srcWhole.Buffer())
		require.NoError(t, err)

		options := c.List()
		if c.Converts() || c.DType == dtype.Bool { // only a conversion makes bools on a device 0 or 1
			options = append(options, hostdev.Convert)
		}
		want, refusal := c.Outcome(dstData, srcData)
		require.NoError(t, model.Agree(move(s, dst, src, options...), refusal), "%s to %s: %+v", from, to, c)
		require.NoError(t, model.SameBytes(contents(t, s, dstWhole), want), "%s to %s: %+v", from, to, c)
		if !shared {
			require.NoError(t, model.SameBytes(contents(t, s, srcWhole), srcData), "the source changed: %+v", c)
		}
	})
}

// holding returns a copy of data in a location, which is freed when the test ends.
func (r *rig) holding(t *testing.T, where view.Location, data []byte) view.Tensor {
	whole := view.Must(view.UninitTensor(r.memory[where], dtype.U8, len(data)))
	t.Cleanup(func() { require.NoError(t, whole.Free()) })
	require.NoError(t, move(r.streams[0], whole, bytesOf(data).Padded()))
	return whole
}
