package view_test

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/view"
)

// A buffer that is sized for the largest batch serves a smaller one.
func Example_oversizedBuffer() {
	buffer := []float32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}
	batch := view.Must(view.Over(buffer, 4, 2, 3))
	fmt.Println(view.Must(batch.Data()), batch.Size(), "bytes")
	fmt.Println(view.Must(view.Must(batch.Window(2, 2, 2)).Data()))

	_, err := view.Of(buffer, 2, 3) // Of never cuts
	fmt.Println("Of refuses:", err != nil)
	// Output:
	// [4 5 6 7 8 9] 24 bytes
	// [6 7 8 9]
	// Of refuses: true
}

func Example_virtualPadding() {
	valid := view.Must(view.Of([]int32{5, 7, 9}, 3))
	for _, tail := range []view.Tail{view.PadZero, view.PadLeave, view.PadRepeat} {
		full := []int32{-1, -1, -1, -1, -1, -1}
		if err := view.Copy(view.Must(view.Of(full, 6)), view.Must(view.Pad(valid, tail, 6))); err != nil {
			panic(err)
		}
		fmt.Println(full)
	}
	// Output:
	// [5 7 9 0 0 0]
	// [5 7 9 -1 -1 -1]
	// [5 7 9 9 9 9]
}

func Example_outsideMemory() {
	theirs := [6]float32{1, 2, 3, 4, 5, 6} // as if another library had allocated it
	m := view.Memory{Location: view.Host, Pointer: unsafe.Pointer(&theirs), Size: 24, Release: func() { fmt.Println("released") }}

	_, err := view.Wrap(m, dtype.F32, 2, 4)
	fmt.Println(err)

	t := view.Must(view.Wrap(m, dtype.F32, 2, 3))
	fmt.Println(view.Must(view.As[float32](t)).At(1, 2))
	if err := t.Free(); err != nil {
		panic(err)
	}
	// Output:
	// view: outside memory: float32[2,4] strides [4,1] offset 0 needs 32 bytes, and 24 were given: buffer too small
	// 6
	// released
}

func Example_conversion() {
	src := view.Must(view.Of([]float32{0.5, 1.5, 2049}, 3))

	half := make([]dtype.Float16, 3)
	if err := view.Convert(view.Must(view.Of(half, 3)), src); err != nil {
		panic(err)
	}
	fmt.Println(half[0].Float32(), half[1].Float32(), half[2].Float32())

	small := make([]int8, 3)
	err := view.Convert(view.Must(view.Of(small, 3)), src)
	fmt.Println(errors.Is(err, view.ErrValue), small)
	// Output:
	// 0.5 1.5 2048
	// true [0 0 0]
}

func Example_fourBitTypes() {
	a := view.Must(arena.New(arena.Options{}))
	defer a.Close()

	packed := view.Must(view.NewTensor(a, dtype.I4, 5))
	if err := view.Convert(packed, view.Must(view.Of([]int8{1, -2, 3, -8, 7}, 5))); err != nil {
		panic(err)
	}
	fmt.Printf("% X\n", view.Must(packed.ConstBytes()))

	unpacked := make([]int8, 2)
	if err := view.Convert(view.Must(view.Of(unpacked, 2)), view.Must(packed.Slice(0, 2, 4))); err != nil {
		panic(err)
	}
	fmt.Println(unpacked)

	_, err := packed.Slice(0, 1, 3) // starts inside a byte
	fmt.Println(errors.Is(err, view.ErrAlignment))
	// Output:
	// E1 83 07
	// [3 -8]
	// true
}
