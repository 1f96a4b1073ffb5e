package strtensor_test

import (
	"fmt"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/strtensor"
	"github.com/tensormem/tensormem/view"
)

func ExampleNew() {
	a := view.Must(arena.New(arena.Options{}))
	defer a.Close()

	t := view.Must(strtensor.New(a, []string{"ab", "", "c\x00d", "é"}, 2, 2))
	fmt.Println(view.Must(t.At(1, 1)))
	fmt.Printf("%q\n", view.Must(view.Must(t.Index(0, 1)).Strings()))
	// Output:
	// é
	// ["c\x00d" "é"]
}

// Strings come in with Arrow's N+1 offsets, and some go out with ONNX Runtime's N. The text is never copied.
func ExampleTensor_Export() {
	text, offsets := view.Must(view.Of([]byte("onetwothree"), -1)), view.Must(view.Of([]int32{0, 3, 6, 11}, -1))
	t := view.Must(strtensor.FromOffsets(text, offsets, 3))

	starts := make([]uint64, 2)
	own := view.Must(view.Must(t.Slice(0, 1, 3)).Export(view.Must(view.Of(starts, -1)).Tensor()))
	fmt.Println(string(view.Must(own.ConstBytes())), starts)
	// Output: twothree [0 3]
}

func ExampleFromStarts() {
	text, starts := view.Must(view.Of([]byte("onetwo"), -1)), view.Must(view.Of([]uint64{0, 3}, -1))
	t := view.Must(strtensor.FromStarts(text, starts, 2))
	fmt.Println(t)

	starts.Set(9, 1)
	_, err := t.Strings()
	fmt.Println(err)
	// Output:
	// string[2] ["one" "two"]
	// strtensor: strings: offset 1 is 9, outside the 6 bytes of text: invalid offsets
}
