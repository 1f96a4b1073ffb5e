package hostdev_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

func Example() {
	dev, err := hostdev.OpenEmulated() // or hostdev.Open(0), for a GPU
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close() // and with it the stream, the arena and their memory
	s := view.Must(dev.NewStream())
	pin := view.Must(pinned.New(dev, arena.Options{}))

	// Allocate once, for the largest batch.
	host := view.Must(view.New[float32](pin, 64, 3))
	device := view.Must(view.Uninit[float32](dev, 64, 3))

	// This batch has two rows, and only they cross the bus.
	batch, onDevice := view.Must(host.Slice(0, 0, 2)), view.Must(device.Slice(0, 0, 2))
	copy(view.Must(batch.Data()), []float32{1, 2, 3, 4, 5, 6})
	column := view.Must(view.Uninit[float32](pin, 2))
	err = errors.Join(
		hostdev.UploadAsync(s, onDevice, batch),
		hostdev.DownloadAsync(s, column, view.Must(onDevice.Index(1, 2))),
	)
	if err != nil {
		fmt.Println(err)
		return
	}

	fmt.Println(view.Must(column.Data())) // Data waits for the download
	fmt.Println(s.Stats().Uploaded, "bytes up,", s.Stats().Downloaded, "down")
	// Output:
	// [3 6]
	// 24 bytes up, 8 down
}
