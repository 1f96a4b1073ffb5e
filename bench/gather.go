package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/view"
)

const gatherMethod = "Rows of 256 bytes at random indices, on one thread. The Go loop calls copy for each row."

// gatherWidth is the float32 values in a row.
const gatherWidth = 64

func gathers(t *table) error {
	return errors.Join(compareGathers(t, 64, 4096), compareGathers(t, 512, 512), compareGathers(t, 4096, 4096),
		compareGathers(t, 4096, 1<<18), compareGathers(t, 1<<16, 1<<18))
}

func compareGathers(t *table, picked, rows int) error {
	src, dst := pattern[float32](rows*gatherWidth), make([]float32, picked*gatherWidth)
	from, into := view.Must(view.Of(src, rows, gatherWidth)), view.Must(view.Of(dst, picked, gatherWidth))
	indices := rand.New(rand.NewPCG(1, 2)).Perm(rows)[:picked]
	plain := func() {
		for k, i := range indices {
			copy(dst[k*gatherWidth:][:gatherWidth], src[i*gatherWidth:])
		}
	}
	return compareWrites(t, fmt.Sprintf("%d of %d rows", picked, rows), dst, plain,
		measure.Case{Name: ours, Run: measure.Repeat(func() error { return view.Copy(into, from, view.Pick(0, nil, indices)) })},
		measure.Case{Name: goLoop, Run: measure.Repeat(func() error { plain(); return nil })})
}

// compareWrites times contenders, once each has been seen to leave in dst what plain does.
func compareWrites[T number](t *table, name string, dst []T, plain func(), cases ...measure.Case) error {
	plain()
	want := slices.Clone(dst)
	for _, contender := range cases {
		clear(dst)
		if err := contender.Run(1); err != nil || !slices.Equal(dst, want) {
			return errors.Join(fmt.Errorf("%s: %s gives a wrong result", name, contender.Name), err)
		}
	}
	return t.compare(name, cases...)
}
