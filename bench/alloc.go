package main

import (
	"errors"
	"sync"

	"github.com/apache/arrow-go/v18/arrow/memory/mallocator"
	"github.com/dustin/go-humanize"
	"gonum.org/v1/gonum/mat"
	"gorgonia.org/tensor"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/view"
)

const (
	uninitMethod = "tensormem makes a typed, shaped view that is checked for use after free; the peers give bare memory. " +
		"A Scope is reset after every 16 views. A Window, like the reused slice, allocates nothing. " +
		"With two goroutines, each does the work once in the time shown."
	zeroedMethod = "The reused slice and the pool's are cleared. arrow-go is its mallocator; gonum and gorgonia make a dense matrix. " +
		"The collector has its default settings and a small heap."

	floatSize   = 8
	allocWidth  = 32 // elements in a row
	scopedViews = 16
)

var allocSizes = []int{256, 64 << 10, 4 << 20}

//go:noinline
func use([]float64) {}

func fromArena(a *arena.Arena, zero bool, rows int) measure.Case {
	return loop(ours, func(n int) {
		for range n {
			var v view.View[float64]
			var err error
			if zero {
				v, err = view.New[float64](a, rows, allocWidth)
			} else {
				v, err = view.Uninit[float64](a, rows, allocWidth)
			}
			check(err)
			check(v.Free())
		}
	})
}

func fromScope(s *arena.Scope, rows int) measure.Case {
	return loop(ourScope, func(n int) {
		for k := range n {
			_, err := view.Uninit[float64](s, rows, allocWidth)
			check(err)
			if k%scopedViews == scopedViews-1 {
				check(s.Reset())
			}
		}
		check(s.Reset())
	})
}

// fromWindow is tensormem's way to reuse a buffer.
func fromWindow(a *arena.Arena, rows int) measure.Case {
	buffer := view.Must(view.Uninit[float64](a, 2*rows, allocWidth))
	return loop(ours+", Window", func(n int) {
		for range n {
			_, err := buffer.Window(0, rows, allocWidth)
			check(err)
		}
	})
}

func fromSlice(zero bool, length int) measure.Case {
	buffer := make([]float64, 2*length)
	return loop(reused, func(n int) {
		for range n {
			if zero {
				clear(buffer[:length])
			}
			use(buffer[:length])
		}
	})
}

func slicePool(length int) *sync.Pool {
	return &sync.Pool{New: func() any { return new(make([]float64, length)) }}
}

func fromPool(pool *sync.Pool, zero bool) measure.Case {
	return loop(syncPool, func(n int) {
		for range n {
			buffer := pool.Get().(*[]float64)
			if zero {
				clear(*buffer)
			}
			use(*buffer)
			pool.Put(buffer)
		}
	})
}

// together runs two contenders of one name at once.
func together(first, second measure.Case) measure.Case {
	return measure.Case{Name: first.Name, Run: func(n int) error {
		done := make(chan error)
		go func() { done <- second.Run(n) }()
		return errors.Join(first.Run(n), <-done)
	}}
}

func uninitialised(t *table) error {
	a := view.Must(arena.New(arena.Options{}))
	defer a.Close()
	for _, size := range allocSizes {
		length := size / floatSize
		pool := slicePool(length)
		contenders := func() []measure.Case {
			return []measure.Case{
				fromArena(a, false, length/allocWidth), fromScope(arena.NewScope(a), length/allocWidth),
				fromWindow(a, length/allocWidth), fromMalloc(size), fromSlice(false, length), fromPool(pool, false),
			}
		}
		alone, pairs := contenders(), contenders()
		for k := range pairs {
			pairs[k] = together(alone[k], pairs[k])
		}
		name := humanize.IBytes(uint64(size))
		if err := errors.Join(t.compare(name, alone...), t.compare(name+", two goroutines", pairs...)); err != nil {
			return err
		}
	}
	return nil
}

func zeroed(t *table) error {
	a := view.Must(arena.New(arena.Options{}))
	defer a.Close()
	malloc := mallocator.NewMallocator()
	for _, size := range allocSizes {
		length := size / floatSize
		rows := length / allocWidth
		err := t.compare(humanize.IBytes(uint64(size)),
			fromArena(a, true, rows),
			loop(byMake, func(n int) {
				for range n {
					keptSlice = make([]float64, length)
				}
			}),
			fromSlice(true, length),
			fromPool(slicePool(length), true),
			loop(arrowGo, func(n int) {
				for range n {
					malloc.Free(malloc.Allocate(size))
				}
			}),
			loop(gonum, func(n int) {
				for range n {
					keptMatrix = mat.NewDense(rows, allocWidth, nil)
				}
			}),
			loop(gorgonia, func(n int) {
				for range n {
					keptDense = tensor.New(tensor.Of(tensor.Float64), tensor.WithShape(rows, allocWidth))
				}
			}))
		if err != nil {
			return err
		}
	}
	return nil
}
