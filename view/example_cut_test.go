package view_test

import (
	"fmt"
	"log"

	"github.com/tensormem/tensormem/shape"
	"github.com/tensormem/tensormem/view"
)

func ExampleView_Cut() {
	cache, err := view.Of([]int32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, 2, 2, 3) // layers, heads, tokens
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cache.Cut(shape.Index(1), shape.All(), shape.Range(0, 2)))
	fmt.Println(cache.Cut(shape.Ellipsis(), shape.Index(2)))
	_, err = cache.Cut(shape.Index(1), shape.From(3))
	fmt.Println(err)
	// Output:
	// int32[2,2]
	// [[6 7]
	//  [9 10]] <nil>
	// int32[2,2]
	// [[2 5]
	//  [8 11]] <nil>
	// view: derive: shape: cut [2,2,3] by [1,3:]: axis 1 has length 2: out of range
}
