//go:build mistakes

package main

import (
	"testing"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/arena/arenatest"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

// TestServe fails, since serve leaks. The build tag keeps it out of ordinary runs.
func TestServe(t *testing.T) {
	arenatest.NoLeaks(t)
	dev := view.Must(hostdev.OpenEmulated())
	defer dev.Close()
	if err := serve(view.Must(pinned.New(dev, arena.Options{})), view.Must(dev.NewStream())); err != nil {
		t.Fatal(err)
	}
}
