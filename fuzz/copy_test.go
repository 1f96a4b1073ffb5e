package fuzz

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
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
			whole, data := view.Must(view.UninitTensor(r.memory[where], dtype.U8, c.BufferSize())), model.Noise(seed, c.BufferSize())
			t.Cleanup(func() { require.NoError(t, whole.Free()) })
			require.NoError(t, move(s, whole, bytesOf(data).Padded()))
			return whole, data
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
