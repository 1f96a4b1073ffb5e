package hostdev_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

func TestBindRefusesBadDeclarations(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		host, device := view.Must(view.NewTensor(r.Pin, dtype.I32, 2, 3)), view.Must(view.NewTensor(r.Dev, dtype.I32, 2, 3))
		stale := view.Must(view.NewTensor(r.Dev, dtype.I32, 2))
		require.NoError(t, stale.Free())
		b := bound(t, r.Dev, declare("x", hostdev.In, 4))
		q, live := b.Begin(), r.Dev.Stats().Live
		for k, c := range []struct {
			hostdev.Binding
			want error
		}{
			{declare("x", hostdev.Out, 4), hostdev.ErrDuplicateName},
			{declare("fine", hostdev.In, 4), hostdev.ErrDuplicateName},
			{declare("y", 0, 4), shape.ErrInvalid},
			{declare("y", hostdev.InOut+1, 4), shape.ErrInvalid},
			{declare("y", hostdev.In, -1), shape.ErrInvalid},
			{declare("y", hostdev.In, 1<<62), shape.ErrOverflow},
			{hostdev.Binding{Role: hostdev.In}, view.ErrDType},
			{hostdev.Binding{Role: hostdev.In, DType: 200}, view.ErrDType},
			{hostdev.Binding{Role: hostdev.In, DType: dtype.F32, Host: host}, view.ErrDType},
			{hostdev.Binding{Role: hostdev.In, Max: []int{6}, Device: device}, shape.ErrMismatch},
			{hostdev.Binding{Role: hostdev.In, Host: view.Must(host.Reshape(3, 2)), Device: device}, shape.ErrMismatch},
			{hostdev.Binding{Role: hostdev.In, Host: device}, view.ErrLocation},
			{hostdev.Binding{Role: hostdev.In, Device: host}, view.ErrLocation},
			{hostdev.Binding{Role: hostdev.In, Device: stale}, view.ErrFreed},
			{hostdev.Binding{Role: hostdev.In, Device: device.ReadOnly()}, view.ErrReadOnly},
			{hostdev.Binding{Role: hostdev.Out, Host: host.ReadOnly()}, view.ErrReadOnly},
			{hostdev.Binding{Role: hostdev.Out, Device: view.Must(device.Permute(1, 0))}, shape.ErrNeedsCopy},
			{hostdev.Binding{Role: hostdev.Out, Host: host, DeviceOnly: true}, shape.ErrInvalid},
		} {
			require.ErrorIs(t, b.Bind(declare("fine", hostdev.In, 4), c.Binding), c.want, "case %d", k)
		}
		if e := r.Dev.Emulator(); e != nil {
			e.FailAllocation(2)
			require.ErrorIs(t, b.Bind(declare("a", hostdev.In, 4), declare("b", hostdev.Out, 4)), arena.ErrNoMemory)
		}
		require.Len(t, b.List(), 1)
		require.Equal(t, live, r.Dev.Stats().Live)
		require.NoError(t, errorOf(q.SetInput("x", 1)))

		require.NoError(t, b.Bind(hostdev.Binding{Name: "y", Role: hostdev.Out, Host: host}))
		require.ErrorIs(t, q.Upload(r.S), hostdev.ErrRequestEnded)
		y := b.List()[1]
		require.Equal(t, hostdev.Binding{Name: "y", Role: hostdev.Out, DType: dtype.I32, Max: []int{2, 3}, Host: host, Device: y.Device}, y)
		require.Equal(t, host.Shape(), y.Device.Shape())
		require.NoError(t, b.Close())
		require.NoError(t, host.Err())
		require.ErrorIs(t, b.Bind(), arena.ErrClosed)
	})
}

func TestBindRefusesOverlappingDestinations(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		host, device := view.Must(view.NewTensor(r.Pin, dtype.I32, 8)), view.Must(view.NewTensor(r.Dev, dtype.I32, 8))
		on := func(whole view.Tensor, name string, role hostdev.Role, from int, deviceOnly bool) hostdev.Binding {
			d := hostdev.Binding{Name: name, Role: role, DeviceOnly: deviceOnly}
			if part := view.Must(whole.Window(from, 4)); whole.Location() == view.Device {
				d.Device = part
			} else {
				d.Host = part
			}
			return d
		}
		for k, c := range []struct {
			whole               view.Tensor
			a, b                hostdev.Role
			deviceOnly, refused bool
		}{
			{device, hostdev.In, hostdev.In, false, true},
			{device, hostdev.In, hostdev.In, true, false},
			{device, hostdev.Out, hostdev.Out, true, true},
			{device, hostdev.InOut, hostdev.In, false, true},
			{device, hostdev.In, hostdev.Out, false, false},
			{host, hostdev.Out, hostdev.InOut, false, true},
			{host, hostdev.In, hostdev.In, false, false},
			{host, hostdev.In, hostdev.Out, false, false},
		} {
			first := on(c.whole, "a", c.a, 0, c.deviceOnly)
			require.NoError(t, errorOf(r.Dev.NewBindings(first, on(c.whole, "b", c.b, 4, c.deviceOnly))), "case %d, adjacent", k)
			var want error
			if c.refused {
				want = view.ErrOverlap
			}
			require.ErrorIs(t, errorOf(r.Dev.NewBindings(first, on(c.whole, "b", c.b, 3, c.deviceOnly))), want, "case %d", k)
		}
	})
}
