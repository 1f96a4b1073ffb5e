package driver_test

import (
	"fmt"
	"testing"

	"github.com/tensormem/tensormem/internal/driver"
	"github.com/tensormem/tensormem/internal/driver/emulated"
	"github.com/tensormem/tensormem/internal/testing/standin"
	"github.com/stretchr/testify/require"
)

// on runs a test on devices that have quirks, and whose driver has the optional functions.
func on(t *testing.T, q emulated.Quirks, test func(*testing.T, *rig)) {
	t.Run("emulated", func(t *testing.T) {
		r := emulatedRig(t)
		r.SetQuirks(q)
		test(t, r)
	})
	for _, v := range []standin.Variant{standin.CUDA13, standin.CUDA128} {
		t.Run(string(v), func(t *testing.T) {
			c := standin.RequireVariant(t, v)
			c.SetQuirks(q)
			test(t, standinRig(t, c))
		})
	}
}

func batchOf(dst uintptr, src []byte) *driver.Batch {
	return &driver.Batch{Dst: []uintptr{dst}, Src: []uintptr{address(src)}, Size: []uintptr{uintptr(len(src))}}
}

func TestWSL2NeverGetsABatch(t *testing.T) {
	on(t, emulated.Quirks{NoHostAccess: true}, func(t *testing.T, r *rig) {
		info := r.ctx.Info()
		require.False(t, info.HostAccess)
		require.False(t, info.Batch)
		require.Contains(t, info.WhyNoBatch, "WSL2")
		d := r.filled(pattern(8, 1))
		require.ErrorIs(t, r.CopyBatch(r.s, batchOf(d, r.pinned(pattern(8, 9)))), driver.ErrUnsupported)
		require.Equal(t, pattern(8, 1), r.read(d, 8))
	})
}

// The stand-in must punish what the test above shows that the binding avoids.
func TestABatchWithoutHostAccessLosesTheStandin(t *testing.T) {
	r := standinRig(t, standin.Require(t))
	batch := batchOf(r.device(8), r.pinned(pattern(8, 1)))
	r.SetQuirks(emulated.Quirks{NoHostAccess: true})
	*r.lost = true
	r.violates(700, r.CopyBatch(r.s, batch))
	require.ErrorIs(t, r.SyncStream(r.s), driver.ErrLost)
}

func TestARefusedBatchIsRemembered(t *testing.T) {
	for _, code := range []int32{36, 801} {
		on(t, emulated.Quirks{RefuseBatch: code}, func(t *testing.T, r *rig) {
			require.True(t, r.ctx.Info().Batch)
			d := r.filled(pattern(8, 1))
			err := r.CopyBatch(r.s, batchOf(d, r.pinned(pattern(8, 9))))
			require.ErrorIs(t, err, driver.ErrUnsupported)
			r.code(code, err)
			require.False(t, r.ctx.Info().Batch)
			require.Contains(t, r.ctx.Info().WhyNoBatch, fmt.Sprintf("(%d)", code))
			require.Equal(t, pattern(8, 1), r.read(d, 8))
		})
	}
}

func TestARefusedRegistrationIsRemembered(t *testing.T) {
	for _, code := range []int32{1, 304, 800, 801} {
		on(t, emulated.Quirks{RefuseRegister: code}, func(t *testing.T, r *rig) {
			require.True(t, r.ctx.Info().Register)
			err := r.Register(pointer(r.pages(8)), 8, false)
			require.ErrorIs(t, err, driver.ErrUnsupported)
			r.code(code, err)
			require.False(t, r.ctx.Info().Register)
			require.Contains(t, r.ctx.Info().WhyNoRegister, fmt.Sprintf("(%d)", code))
			require.ErrorIs(t, r.Register(pointer(r.pages(8)), 8, false), driver.ErrUnsupported)
			r.ok(r.FreeHost(must(r.AllocHost(8))))
		})
	}
}

func TestPassingFailuresTurnNothingOff(t *testing.T) {
	on(t, emulated.Quirks{}, func(t *testing.T, r *rig) {
		before, host := r.ctx.Info(), r.pinned(pattern(8, 1))
		r.Fail(emulated.Transfer, 1, false)
		r.Fail(emulated.Registration, 1, false)
		for _, err := range []error{
			r.CopyBatch(r.s, batchOf(r.device(8), host)),
			r.Register(pointer(r.pages(8)), 8, false),
			r.Register(pointer(host), 8, false),
		} {
			require.Error(t, err)
			require.NotErrorIs(t, err, driver.ErrUnsupported)
		}
		require.Equal(t, before, r.ctx.Info())
	})
}

func TestHardwareFaultsLoseTheDevice(t *testing.T) {
	for _, code := range []int32{214, 220} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			r := standinRig(t, standin.Require(t))
			*r.lost = true
			r.standin.LoseWith(code)
			err := r.SyncStream(r.s)
			r.code(code, err)
			require.ErrorIs(t, err, driver.ErrLost)
		})
	}
}
