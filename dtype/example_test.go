package dtype_test

import (
	"fmt"

	"github.com/tensormem/tensormem/dtype"
)

func Example() {
	d := dtype.Of[dtype.BFloat16]()
	fmt.Println(d, d.Bits())
	fmt.Println(dtype.I4.Size(5))

	h := dtype.NewFloat16(0.1)
	fmt.Printf("%v %#x\n", h, h.Bits())
	fmt.Println(dtype.NewBFloat16(257), dtype.NewFloat8E4M3(1000), dtype.NewFloat8E5M2(-1e9))
	// Output:
	// bfloat16 16
	// 3 true
	// 0.099975586 0x2e66
	// 256 448 -57344
}
