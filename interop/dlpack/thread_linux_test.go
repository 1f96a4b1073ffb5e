package dlpack

import (
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/view"
)

func TestDeleterRunsOnAThreadThatGoNeverSaw(t *testing.T) {
	var create func(thread *uintptr, attributes, start uintptr, argument *exported) int32
	var join func(thread, result uintptr) int32
	purego.RegisterLibFunc(&create, purego.RTLD_DEFAULT, "pthread_create")
	purego.RegisterLibFunc(&join, purego.RTLD_DEFAULT, "pthread_join")

	a := newArena(t)
	v := view.Must(view.New[float32](a, 4))
	e := export(t, v.Tensor())
	require.NoError(t, v.Free())
	require.Positive(t, a.Stats().Waiting)
	var thread uintptr
	require.Zero(t, create(&thread, 0, e.deleter, e))
	require.Zero(t, join(thread, 0))
	require.Zero(t, a.Stats().Waiting)
}
