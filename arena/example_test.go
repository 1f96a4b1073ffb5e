package arena_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/view"
)

func Example() {
	a, err := arena.New(arena.Options{Limit: 64 << 20})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()

	v := view.Must(view.New[float32](a, 64, 128))
	fmt.Println(a.Stats())

	_, err = view.New[float32](a, 1<<30)
	fmt.Println(errors.Is(err, arena.ErrNoMemory))
	fmt.Println(v.Free(), errors.Is(v.Free(), view.ErrFreed))
	// Output:
	// live 32 KiB in 1 blocks (peak 32 KiB), reserved 2.0 MiB in 1 slabs (peak 2.0 MiB), waiting 0 B, largest free 2.0 MiB
	// true
	// <nil> true
}

func ExampleScope() {
	a := view.Must(arena.New(arena.Options{}))
	defer a.Close()
	scope := arena.NewScope(a)
	defer scope.Close()

	for _, batch := range []int{4, 2} {
		logits := view.Must(view.New[float32](scope, batch, 10))
		fmt.Println(logits.Size(), "bytes")
		if err := scope.Reset(); err != nil {
			fmt.Println(err)
		}
		fmt.Println("stale:", errors.Is(logits.Err(), view.ErrFreed))
	}
	fmt.Println("chunks taken:", a.Stats().Allocs)
	// Output:
	// 160 bytes
	// stale: true
	// 80 bytes
	// stale: true
	// chunks taken: 1
}

func ExampleVar() {
	a := view.Must(arena.New(arena.Options{}))
	defer a.Close()
	fmt.Println(arena.Var(a.Stats)) // or expvar.Publish("tensors", arena.Var(a.Stats))
	// Output:
	// {"Live":0,"Peak":0,"Reserved":0,"PeakReserved":0,"Waiting":0,"LargestFree":0,"Allocs":0,"Frees":0,"Refusals":0,"Slabs":0}
}

func ExampleScope_Reserve() {
	a := view.Must(arena.New(arena.Options{Limit: 1 << 20}))
	defer a.Close()

	// Eight requests share room for one. Each waits once, for both of its tensors.
	var requests sync.WaitGroup
	for range 8 {
		requests.Go(func() {
			scope := arena.NewScope(a)
			defer scope.Close()
			if err := scope.Reserve(context.Background(), 2*(300<<10)); err != nil {
				fmt.Println(err)
				return
			}
			view.Must(view.New[byte](scope, 300<<10))
			view.Must(view.New[byte](scope, 300<<10))
		})
	}
	requests.Wait()
	fmt.Println("refused:", a.Stats().Refusals)
	// Output: refused: 0
}
