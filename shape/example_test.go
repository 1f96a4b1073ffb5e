package shape_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/tensormem/tensormem/shape"
)

func Example() {
	s, err := shape.Parse("4x5")
	if err != nil {
		log.Fatal(err)
	}
	l := shape.Dense(s)
	if err := l.Slice(1, 2, 4); err != nil {
		log.Fatal(err)
	}
	fmt.Println(l)
	fmt.Println(l.Span())
	fmt.Println(l.IsContiguous(), errors.Is(l.Reshape(8), shape.ErrNeedsCopy))
	// Output:
	// [4,2] strides [5,1] offset 2
	// 2 19
	// false true
}

func ExampleInfer() {
	fmt.Println(shape.Infer(24, -1, 3, 4))
	// Output: [2,3,4] <nil>
}
