package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/arena/memprof"
	detector "github.com/tensormem/tensormem/internal/race"
	"github.com/tensormem/tensormem/internal/testing/childtest"
	"github.com/tensormem/tensormem/view"
)

func TestEachMistakeIsCaught(t *testing.T) {
	for mistake, want := range map[string]string{
		"race":  `DATA RACE(?s:.*)mistakes.race`,
		"stale": `allocated at:\s+\S+mistakes.stale (?s:.*)freed at:\s+\S+mistakes.stale `,
		"raw":   `unexpected fault address(?s:.*)mistakes.raw`,
		"full":  `4.0 MiB is freed but kept by a Hold.* held by \S+mistakes.full `,
		"fault": `hostdev: upload: `,
		"other": `usage: `,
	} {
		t.Run(mistake, func(t *testing.T) {
			if mistake == "race" && !detector.Enabled {
				t.Skip("it needs a race build")
			}
			if childtest.Inside() {
				if err := run([]string{mistake}); err != nil {
					t.Fatal(err)
				}
				return
			}
			debug := map[string]string{"stale": "guard", "raw": "guard"}[mistake]
			out, err := childtest.Process{Env: []string{"TENSORMEM_DEBUG=" + debug}}.Run(t)
			require.Error(t, err)
			require.Regexp(t, want, out)
		})
	}
}

func TestTheProfileShowsTheLeak(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tensors.pprof")
	defer memprof.Stop()
	require.NoError(t, run([]string{"leak", path}))
	inUse := map[string]int64{}
	for _, s := range view.Must(profile.ParseData(view.Must(os.ReadFile(path)))).Sample {
		inUse[s.Label["memory"][0]] += s.Value[3]
	}
	require.Equal(t, map[string]int64{"pinned": 0, "device": 25 << 20}, inUse)
}
