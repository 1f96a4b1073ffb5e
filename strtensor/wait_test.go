package strtensor_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/devtest"
	"github.com/tensormem/tensormem/strtensor"
	"github.com/tensormem/tensormem/view"
)

func TestWaitContextCoversWritesToEitherPart(t *testing.T) {
	devtest.On(t, devtest.Emulated, func(t *testing.T, r *devtest.Rig) {
		s := view.Must(strtensor.New(r.Pin, []string{"ab", "c"}, 2))
		text, offsets := s.Parts()
		for _, part := range []view.Tensor{text, offsets} {
			d, release := view.Must(view.NewTensor(r.Dev, part.DType(), part.Len())), r.Hold(r.S)
			require.NoError(t, hostdev.UploadAsync(r.S, d, part))
			require.NoError(t, s.WaitContext(t.Context()), "a transfer that reads is not in the way")

			require.NoError(t, hostdev.DownloadAsync(r.S, part, d))
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			require.ErrorIs(t, s.WaitContext(ctx), context.DeadlineExceeded)
			cancel()
			release()
			require.Equal(t, []string{"ab", "c"}, view.Must(s.Strings()))
		}
	})
}
