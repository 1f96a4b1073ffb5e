package pinned_test

import (
	"fmt"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

func Example() {
	dev := view.Must(hostdev.OpenEmulated())
	defer dev.Close()
	pin := view.Must(pinned.New(dev, arena.Options{Reserve: 4 << 20}))
	defer pin.Close()

	v := view.Must(view.Uninit[float32](pin, 64, 128))
	fmt.Println(v.Location(), pin.Stats().Reserved)
	// Output: pinned 4194304
}
