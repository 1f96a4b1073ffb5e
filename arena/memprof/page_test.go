package memprof_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/arena/memprof"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/view"
)

//go:noinline
func holds(v view.View[byte]) (release func()) { return view.Must(v.Tensor().Hold()) }

func getSnapshots(t *testing.T, target, accept string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequestWithContext(t.Context(), http.MethodGet, target, nil), httptest.NewRecorder()
	r.Header.Set("Accept", accept)
	memprof.SnapshotHandler().ServeHTTP(w, r)
	return w
}

func TestAHoldKeepsFreedBytesInUse(t *testing.T) {
	v := keeps(start(t, 1), 1000)
	first, second := holds(v), holds(v)
	require.Equal(t, map[string]figures{"keeps": {1, 1000, 1, 1000}}, sum(t, innermost))
	require.NoError(t, v.Free())
	want := map[string]figures{"keeps": {1, 1000, 0, 0}, "holds": {0, 0, 1, 1000}}
	require.Equal(t, want, sum(t, innermost))
	first()
	require.Equal(t, want, sum(t, innermost))
	second()
	delete(want, "holds")
	require.Equal(t, want, sum(t, innermost))
}

func TestARefusalNamesSampledCallSites(t *testing.T) {
	start(t, 1)
	a := view.Must(arena.New(arena.Options{Limit: 3 << 20}))
	defer a.Close()
	keeps(a, 2<<20)
	v := keeps(a, 1<<20)
	defer holds(v)()
	require.NoError(t, v.Free())
	_, err := a.Allocate(1)
	require.Regexp(t, `1.0 MiB is freed but kept by a Hold.*2.0 MiB was allocated by \S+\.keeps at .*1.0 MiB was held by \S+\.holds at`, err.Error())
}

func TestSnapshotsAsJSON(t *testing.T) {
	a := start(t, 1)
	keeps(a, 1024)
	gap, held := keeps(a, 2048), keeps(a, 512)
	defer holds(held)()
	require.NoError(t, gap.Free())
	require.NoError(t, held.Free())
	for _, w := range []*httptest.ResponseRecorder{getSnapshots(t, "/?format=json", "text/html"), getSnapshots(t, "/", "application/json")} {
		require.Equal(t, "application/json", w.Header().Get("Content-Type"))
		var all []arena.Snapshot
		require.NoError(t, json.Unmarshal(w.Body.Bytes(), &all))
		got := all[len(all)-1]
		require.Equal(t, a.Snapshot(), got)
		b := got.Slabs[0].Blocks
		require.Equal(t, []arena.BlockState{arena.BlockLive, arena.BlockFree, arena.BlockHeld, arena.BlockFree},
			[]arena.BlockState{b[0].State, b[1].State, b[2].State, b[3].State})
		require.Regexp(t, `^allocated by \S+\.keeps at \S+:\d+\|held by \S+\.holds at \S+:\d+$`,
			strings.Join(slices.Concat(b[0].Sites, b[1].Sites, b[2].Sites), "|"))
	}
	require.Equal(t, http.StatusBadRequest, getSnapshots(t, "/?format=xml", "").Code)
}

func TestThePageEscapesNamesAndStaysSmall(t *testing.T) {
	start(t, 1)
	a := view.Must(arena.New(arena.Options{Name: `<script>alert("%s")</script>`, Reserve: 8 << 20}))
	defer a.Close()
	keeps(a, 1<<20)
	for range 50_000 {
		view.Must(a.Allocate(64))
	}
	view.Must(view.Must(a.NewGrowable(dtype.U8, 4<<20)).Resize(2 << 20))
	w := getSnapshots(t, "/", "text/html")
	require.Equal(t, "text/html; charset=utf-8", w.Header().Get("Content-Type"))
	page := w.Body.String()
	require.NotContains(t, page, "<script")
	require.Contains(t, page, "&lt;script&gt;alert(&#34;%s&#34;)&lt;/script&gt;")
	require.Regexp(t, `<title>1.0 MiB live at offset 0\nallocated by \S+\.keeps`, page)
	require.Contains(t, page, "2.0 MiB<td>in growable tensors")
	require.Less(t, len(page), 200<<10)
}
