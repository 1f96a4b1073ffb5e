package view_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

// downloading returns a pinned matrix of zeros. A download of ones into its second row is held up until resume is called.
func downloading(t *testing.T) (v view.View[float32], resume func()) {
	dev := view.Must(hostdev.OpenEmulated())
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	s, ones := view.Must(dev.NewStream()), view.Must(view.Uninit[float32](dev, 2))
	v = view.Must(view.New[float32](view.Must(pinned.New(dev, arena.Options{})), 3, 2))
	require.NoError(t, hostdev.Upload(s, ones, vector[float32](1, 1)))
	resume = dev.Emulator().Hold(s)
	t.Cleanup(resume)
	require.NoError(t, hostdev.DownloadAsync(s, view.Must(v.Index(0, 1)), ones))
	return v, resume
}

func ended() view.Option {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return view.WithContext(ctx)
}

func TestEveryWaitEndsWithItsContext(t *testing.T) {
	v, resume := downloading(t)
	a, other, rows := newArena(t), counting(3, 2), [][]float32{{7}, {7}, {7}}
	for name, err := range map[string]error{
		"Copy to":      view.Copy(v, other, ended()),
		"Copy from":    view.Copy(other, v, ended()),
		"Convert":      view.Convert(v, view.Must(view.Of(make([]uint8, 6), 3, 2)), ended()),
		"a tail":       view.Copy(v, view.Must(view.PadWith(counting(1, 2), 7, 3, 2)), ended()),
		"Pick":         view.Copy(v, other, view.Pick(0, []int{0, 1}, []int{2, 2}), ended()),
		"View.Fill":    v.Fill(7, ended()),
		"Tensor.Fill":  v.Tensor().Fill(7, ended()),
		"Clone":        errOf(v.Clone(a, ended())),
		"ragged rows":  view.CopyRagged(v, rows, view.Ragged[float32]{Mask: other.Tensor()}, ended()),
		"ragged masks": view.CopyRagged(other, rows, view.Ragged[float32]{Mask: v.Tensor()}, ended()),
	} {
		assert.ErrorIs(t, err, context.Canceled, name)
		assert.NotErrorIs(t, err, view.ErrPartial, name)
	}
	assert.Zero(t, a.Stats().Live)
	resume()
	assert.Equal(t, []float32{0, 0, 1, 1, 0, 0}, values(t, v))
	assert.Equal(t, []float32{0, 1, 2, 3, 4, 5}, values(t, other))
}

func TestPickWaitsOnlyForItsRows(t *testing.T) {
	v, resume := downloading(t)
	out := counting(2, 2)
	require.NoError(t, view.Copy(v, counting(2, 2), view.Pick(0, []int{2, 0}, nil), ended()))
	require.NoError(t, view.Copy(out, v, view.Pick(0, nil, []int{0, 2}), ended()))
	assert.Equal(t, []float32{2, 3, 0, 1}, values(t, out))
	resume()
	assert.Equal(t, []float32{2, 3, 1, 1, 0, 1}, values(t, v))
}
