package view_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/view"
)

func Example() {
	a, err := arena.New(arena.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()

	buffer := view.Must(view.New[float32](a, 64, 3)) // once, for the largest batch
	batch := view.Must(buffer.Window(0, 2, 3))       // for each request
	copy(view.Must(batch.Data()), []float32{1, 2, 3, 4, 5, 6})
	fmt.Println(view.Must(batch.Permute(1, 0)))

	fmt.Println("free:", buffer.Free())
	_, err = batch.Data()
	fmt.Println("stale:", errors.Is(err, view.ErrFreed))
	// Output:
	// float32[3,2]
	// [[1 4]
	//  [2 5]
	//  [3 6]]
	// free: <nil>
	// stale: true
}

func ExampleCopy() {
	pixels := []uint8{1, 2, 3, 4, 5, 6} // two of red, green and blue
	planes := make([]uint8, 6)
	src := view.Must(view.Must(view.Of(pixels, 2, 3)).Permute(1, 0))
	if err := view.Copy(view.Must(view.Of(planes, 3, 2)), src); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d\n", planes)
	// Output: [1 4 2 5 3 6]
}

func ExampleView_Values() {
	v := view.Must(view.Of([]int32{0, 1, 2, 3, 4}, -1))
	for x, err := range view.Must(v.Step(0, -2)).Values() {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(x)
	}
	// Output:
	// 4
	// 2
	// 0
}
