package hostdev_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/view"
)

// reversed has the size and the fields of a view, and other elements.
type reversed struct{ view.View[int32] }

func (r reversed) Tensor() view.Tensor { return view.Must(r.Step(0, -1)).Tensor() }
func (r reversed) Padded() view.Padded { return r.Tensor().Padded() }

func TestAUsersOperandIsAskedForItsTensor(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		host, device := view.Must(view.New[int32](r.Pin, 3)), view.Must(view.New[int32](r.Dev, 3))
		copy(view.Must(host.Data()), []int32{1, 2, 3})

		require.NoError(t, hostdev.Upload(r.S, device, reversed{host}))
		require.NoError(t, hostdev.Download(r.S, host, device))
		require.Equal(t, []int32{3, 2, 1}, view.Must(host.ConstData()))

		require.NoError(t, hostdev.Download(r.S, reversed{host}, device))
		require.Equal(t, []int32{1, 2, 3}, view.Must(host.ConstData()))
	})
}
