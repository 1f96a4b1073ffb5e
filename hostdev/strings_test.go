package hostdev_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/driver/emulated"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/strtensor"
	"github.com/tensormem/tensormem/view"
)

var fiveStrings = []string{"ab", "", "c\x00d", "é", ""}

// fiveStarts is fiveStrings in pageable memory, with N offsets of 4 bytes.
func fiveStarts() strtensor.Tensor {
	return view.Must(strtensor.FromStarts(view.Must(view.Of([]byte("abc\x00dé"), 7)), view.Must(view.Of([]int32{0, 2, 2, 5, 7}, 5)), 5))
}

func TestStringsMoveExactly(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		for width, host := range map[int]strtensor.Tensor{8: view.Must(strtensor.New(r.Pin, fiveStrings, 5)), 4: fiveStarts()} {
			device := view.Must(hostdev.UploadStrings(r.S, r.Dev, host))
			require.Equal(t, "string[5] on a device", device.String())
			for hi := range len(fiveStrings) + 1 {
				for lo := range hi + 1 {
					want := fiveStrings[lo:hi]
					size := int64(len(strings.Join(want, "")) + (len(want)+1)*width)
					if lo == hi {
						size = 0
					}
					var sent, back strtensor.Tensor
					up, down, _ := r.Moved(func() {
						sent = view.Must(hostdev.UploadStrings(r.S, r.Dev, view.Must(host.Slice(0, lo, hi))))
						back = view.Must(hostdev.DownloadStrings(r.S, r.Pin, view.Must(device.Slice(0, lo, hi))))
					})
					require.Equal(t, [2]int64{size, size}, [2]int64{up, down}, "%d:%d", lo, hi)
					require.Equal(t, want, view.Must(back.Strings()))
					require.Equal(t, want, view.Must(view.Must(hostdev.DownloadStrings(r.S, r.Host, sent)).Strings()))
					require.NoError(t, sent.Free())
				}
			}
			require.NoError(t, device.Free())
			require.Zero(t, r.Dev.Stats().Live)
		}
	})
}

func TestStringsBetweenDevices(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		here := view.Must(hostdev.UploadStrings(r.S, r.Dev, view.Must(fiveStarts().Reshape(5, 1))))
		there := view.Must(hostdev.CopyStrings(r.S, r.Second(), view.Must(here.Slice(0, 1, 5))))
		require.ErrorIs(t, errorOf(hostdev.DownloadStrings(r.S, r.Host, there)), view.ErrLocation)
		again := view.Must(hostdev.CopyStrings(r.S, r.Dev, view.Must(there.Slice(0, 1, 3))))
		require.Equal(t, `string[2,1] ["c\x00d" "é"]`, view.Must(hostdev.DownloadStrings(r.S, r.Host, again)).String())
		require.NoError(t, errors.Join(here.Free(), again.Free()))
		require.Zero(t, r.Dev.Stats().Live)
	})
}

func TestStringsCheckOffsetsAtEachTransfer(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		host := fiveStarts()
		device := view.Must(hostdev.UploadStrings(r.S, r.Dev, host))
		text, offsets := device.Parts()
		starts := view.Must(strtensor.FromStarts(text, view.Must(offsets.Slice(0, 0, 4)), 4))
		require.Equal(t, fiveStrings[:4], view.Must(view.Must(hostdev.DownloadStrings(r.S, r.Host, starts)).Strings()))

		_, own := host.Parts()
		for _, bad := range []int32{8, 1, -1} {
			view.Must(view.As[int32](own)).Set(bad, 3)
			require.NoError(t, hostdev.UploadAsync(r.S, view.Must(offsets.Slice(0, 0, 5)), own))
			up, down, _ := r.Moved(func() {
				require.ErrorIs(t, errorOf(hostdev.UploadStrings(r.S, r.Dev, host)), strtensor.ErrOffsets)
				require.ErrorIs(t, errorOf(hostdev.DownloadStrings(r.S, r.Host, device)), strtensor.ErrOffsets)
			})
			require.Equal(t, [2]int64{0, 6 * 4}, [2]int64{up, down})
			require.ErrorIs(t, errorOf(hostdev.CopyStrings(r.S, r.Dev, device)), strtensor.ErrOffsets)
		}
	})
}

func TestStringsFailCleanly(t *testing.T) {
	devtest.Each(t, func(t *testing.T, r *devtest.Rig) {
		host := fiveStarts()
		device := view.Must(hostdev.UploadStrings(r.S, r.Dev, host))
		live := r.Dev.Stats().Live
		for k, err := range []error{
			errorOf(device.Strings()), errorOf(device.At(0)), errorOf(strtensor.New(r.Dev, fiveStrings, 5)),
			errorOf(hostdev.UploadStrings(r.S, r.Host, host)), errorOf(hostdev.UploadStrings(r.S, r.Dev, device)),
			errorOf(hostdev.DownloadStrings(r.S, r.Dev, device)), errorOf(hostdev.DownloadStrings(r.S, r.Host, host)),
			errorOf(hostdev.CopyStrings(r.S, r.Host, device)), errorOf(hostdev.CopyStrings(r.S, r.Dev, host)),
		} {
			require.ErrorIs(t, err, view.ErrLocation, "case %d", k)
		}
		require.ErrorIs(t, errorOf(hostdev.UploadStrings(nil, r.Dev, host)), view.ErrInvalid)
		require.ErrorIs(t, errorOf(hostdev.UploadStrings(r.S, nil, host)), view.ErrInvalid)
		require.ErrorIs(t, errorOf(hostdev.UploadStrings(r.S, r.Dev, strtensor.Tensor{})), shape.ErrInvalid)
		for nth := 1; nth <= 5; nth++ { // two calls for the offsets each way, and one for the text
			r.Fail(emulated.Transfer, nth, false)
			var cause *hostdev.DriverError
			require.ErrorAs(t, errorOf(hostdev.CopyStrings(r.S, r.Dev, device)), &cause)
		}
		require.Equal(t, live, r.Dev.Stats().Live)
		require.Zero(t, r.Host.Stats().Live)
	})
}
