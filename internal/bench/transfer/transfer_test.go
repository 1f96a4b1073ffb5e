package transfer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena/arenatest"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

func open(t *testing.T) *Bench {
	arenatest.NoLeaks(t)
	dev, err := hostdev.OpenEmulated()
	require.NoError(t, err)
	b, err := Open(dev)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, b.Close())
		assert.NoError(t, dev.Close())
	})
	return b
}

func TestEveryKindOfTransferIsTimedAndCounted(t *testing.T) {
	b := open(t)
	device, pinned := Dense(view.Device, dtype.F32, 8, 2), Dense(view.Pinned, dtype.F32, 8, 2)
	for _, c := range []struct {
		Transfer
		size   int
		link   int64
		staged bool
	}{
		{Transfer{Name: "up", Dst: device, Src: pinned}, 64, 64, false},
		{Transfer{Name: "queued", Dst: pinned, Src: device, Wait: Queued}, 64, 64, false},
		{Transfer{Name: "pageable", Dst: device, Src: Dense(view.Host, dtype.F32, 8, 2), Wait: Cancellable}, 64, 64, true},
		{Transfer{Name: "reversed", Dst: device, Src: device.Step(-1)}, 64, 0, false},
		{Transfer{Name: "padded", Dst: device, Src: pinned.Cut(shape.Range(0, 3)), Tail: view.PadRepeat}, 24, 24, false},
		{Transfer{Name: "picked", Dst: device, Src: pinned, To: []int{4, 5}, From: []int{1, 2}}, 16, 16, false},
		{Transfer{Name: "scaled", Dst: device, Src: Dense(view.Device, dtype.U8, 8, 2), Scale: []float32{2, 3}, Offset: []float32{1}}, 16, 0, false},
	} {
		r, err := b.Time(measure.Effort{Rounds: 1}, &c.Transfer, true, measure.Case{Name: "peer", Run: func(int) error { return nil }})
		require.NoError(t, err, c.Name)
		assert.Equal(t, c.size, c.Size(), c.Name)
		assert.Equal(t, c.Name, r.Name)
		assert.Equal(t, "peer", r.Peers[0].Name)
		assert.Positive(t, r.Calls, c.Name)
		if !c.OnDevice() {
			assert.Equal(t, c.link, r.LinkBytes, c.Name)
			assert.Equal(t, c.staged, r.Staged, c.Name)
		}
	}
}

func TestVerifyingSeesWrongElementsAndWrittenGaps(t *testing.T) {
	b := open(t)
	c := Transfer{Dst: Dense(view.Device, dtype.U8, 8).Step(2), Src: Dense(view.Pinned, dtype.U8, 4)}
	dst, src := view.Must(b.allocate(view.Device, &c.Dst)), view.Must(b.allocate(view.Pinned, &c.Src))
	require.NoError(t, src.Fill(7))
	require.ErrorContains(t, b.verify(&c, dst, src), "byte 0 of the destination's buffer is 0x00, not 0x07")
	require.NoError(t, hostdev.Upload(b.Stream, c.Dst.over(dst), src))
	require.NoError(t, b.verify(&c, dst, src))
	require.NoError(t, hostdev.Upload(b.Stream, view.Must(dst.Cut(shape.From(4))), src))
	require.ErrorContains(t, b.verify(&c, dst, src), "byte 5")
	require.NoError(t, dst.Free())
	require.NoError(t, src.Free())
}
