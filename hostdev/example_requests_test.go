package hostdev_test

import (
	"errors"
	"fmt"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/strtensor"
	"github.com/tensormem/tensormem/view"
)

// openDevice stands for hostdev.Open(0), so that the examples run anywhere.
func openDevice() (*hostdev.Device, *hostdev.Stream) {
	dev := view.Must(hostdev.OpenEmulated())
	return dev, view.Must(dev.NewStream())
}

func orPanic(err error) {
	if err != nil {
		panic(err)
	}
}

// launchDouble stands for cuLaunchKernel: it queues a kernel that sets n bytes at dst to twice those at src.
func launchDouble(dev *hostdev.Device, l hostdev.Launch, dst, src uintptr, n int) error {
	e := dev.Emulator()
	return e.Kernel(l, func() {
		to := view.Must(e.Memory(dst, n))
		for k, x := range view.Must(e.Memory(src, n)) {
			to[k] = 2 * x
		}
	})
}

// Only the batch crosses the bus, and never the rest of its buffer.
func Example_oversizedBuffer() {
	dev, s := openDevice()
	defer dev.Close()
	host := view.Must(view.New[float32](view.Must(pinned.New(dev, arena.Options{})), 64, 128))
	device := view.Must(view.Uninit[float32](dev, 64, 128))

	orPanic(hostdev.Upload(s, view.Must(device.Window(0, 2, 100)), view.Must(host.Window(0, 2, 100))))
	fmt.Println(s.Stats().Uploaded, "of", host.Size(), "bytes")
	// Output: 800 of 32768 bytes
}

// The tail is made on the device.
func Example_virtualPadding() {
	dev, s := openDevice()
	defer dev.Close()
	device := view.Must(view.Uninit[int32](dev, 2, 4))

	tokens := view.Must(view.Of([]int32{5, 7, 9}, 1, 3))
	orPanic(hostdev.Upload(s, device, view.Must(view.Pad(tokens, view.PadZero, 2, 4))))

	back := make([]int32, 8)
	orPanic(hostdev.Download(s, view.Must(view.Of(back, 2, 4)), device))
	fmt.Println(back, "from", s.Stats().Uploaded, "bytes")
	// Output: [5 7 9 0 0 0 0 0] from 12 bytes
}

func Example_pinInPlace() {
	dev, s := openDevice()
	defer dev.Close()
	weights := make([]float32, 1<<16)
	device := view.Must(view.Uninit[float32](dev, len(weights)))

	host, unpin, err := hostdev.Pin(dev, weights)
	orPanic(err)
	orPanic(hostdev.UploadAsync(s, device, host))
	orPanic(unpin()) // waits for the upload
	fmt.Println(s.Stats().Uploaded, "bytes sent,", s.Stats().Staged, "staged")
	// Output: 262144 bytes sent, 0 staged
}

// Another library's kernel is ordered with the transfers, and a tensor that it keeps is not reused under it.
func Example_besideAnotherLibrary() {
	dev, s := openDevice() // or hostdev.Borrow(theirContext), and dev.BorrowStream(theirStream)
	defer dev.Close()
	x, y := view.Must(view.UninitTensor(dev, dtype.U8, 3)), view.Must(view.UninitTensor(dev, dtype.U8, 3))

	orPanic(hostdev.UploadAsync(s, x, view.Must(view.Of([]uint8{1, 2, 3}, 3))))
	orPanic(s.Run([]view.Tensor{x}, []view.Tensor{y}, func(l hostdev.Launch) error {
		return launchDouble(dev, l, l.Writes[0], l.Reads[0], 3)
	}))
	back := make([]uint8, 3)
	orPanic(hostdev.Download(view.Must(dev.NewStream()), view.Must(view.Of(back, 3)), y)) // follows the kernel, on any stream
	fmt.Printf("%d\n", back)

	release := view.Must(y.Hold()) // for as long as the other library keeps y.Address()
	orPanic(y.Free())
	fmt.Println("kept from reuse:", dev.Stats().Waiting > 0)
	release()
	fmt.Println("kept from reuse:", dev.Stats().Waiting > 0)
	// Output:
	// [2 4 6]
	// kept from reuse: true
	// kept from reuse: false
}

func ExampleBindings() {
	dev, s := openDevice()
	defer dev.Close()
	b := view.Must(dev.NewBindings(
		hostdev.Binding{Name: "x", Role: hostdev.In, DType: dtype.U8, Max: []int{1024}},
		hostdev.Binding{Name: "y", Role: hostdev.Out, DType: dtype.U8, Max: []int{1024}},
	))

	for _, data := range [][]uint8{{1, 2, 3}, {10}} {
		r := b.Begin()
		copy(view.Must(view.Must(hostdev.Input[uint8](r, "x", len(data))).Data()), data)
		orPanic(r.UploadAsync(s))
		orPanic(r.Run(s, func(l hostdev.Launch) error { return launchDouble(dev, l, l.Writes[0], l.Reads[0], len(data)) }))
		orPanic(r.SetOutput("y", len(data))) // it need not be known before the run
		orPanic(r.Download(s))
		fmt.Println(view.Must(hostdev.Output[uint8](r, "y")))
	}
	fmt.Println(b.Begin().Upload(s))
	// Output:
	// uint8[3] [2 4 6]
	// uint8[1] [20]
	// hostdev: upload inputs: the shape of input "x" is not set for this request
}

func ExampleWriteBack() {
	dev, s := openDevice()
	defer dev.Close()
	x, y := []uint8{1, 2, 3}, make([]uint8, 3)

	uses := []hostdev.Access{hostdev.Use(x, hostdev.Read), hostdev.Use(y, hostdev.Discard)}
	orPanic(hostdev.WriteBack(s, uses, func(d []view.Tensor) error {
		return s.Run(d[:1], d[1:], func(l hostdev.Launch) error { return launchDouble(dev, l, l.Writes[0], l.Reads[0], 3) })
	}))
	fmt.Printf("%d %d bytes up, %d down\n", y, s.Stats().Uploaded, s.Stats().Downloaded)
	// Output: [2 4 6] 3 bytes up, 3 down
}

// The device's dtype is what crosses the bus.
func Example_conversion() {
	dev, s := openDevice()
	defer dev.Close()
	host := view.Must(view.Of(make([]float32, 1000), 1000))

	orPanic(hostdev.Upload(s, view.Must(view.Uninit[dtype.Float16](dev, 1000)), host, hostdev.Convert))
	fmt.Println(host.Size(), "bytes of float32 sent as", s.Stats().Uploaded, "of float16")
	orPanic(hostdev.Upload(s, view.Must(view.UninitTensor(dev, dtype.F4E2M1, 1000)), host, hostdev.Convert))
	fmt.Println("and as", s.Stats().Uploaded-2000, "of fp4")
	// Output:
	// 4000 bytes of float32 sent as 2000 of float16
	// and as 500 of fp4
}

func ExampleUploadStrings() {
	dev, s := openDevice()
	defer dev.Close()
	pin := view.Must(pinned.New(dev, arena.Options{}))
	host := view.Must(strtensor.New(pin, []string{"ab", "", "c\x00d", "é", ""}, 5))

	device := view.Must(hostdev.UploadStrings(s, dev, view.Must(host.Slice(0, 2, 4))))
	fmt.Println(s.Stats().Uploaded, "bytes: 5 of text, and 3 offsets of 8")
	fmt.Println(view.Must(hostdev.DownloadStrings(s, pin, view.Must(device.Slice(0, 0, 1)))))
	// Output:
	// 29 bytes: 5 of text, and 3 offsets of 8
	// string[1] ["c\x00d"]
}

func Example_severalGPUs() {
	dev0, s0 := openDevice()
	defer dev0.Close()
	dev1, s1 := openDevice()
	defer dev1.Close()
	on0, on1 := view.Must(view.Uninit[int32](dev0, 3)), view.Must(view.Uninit[int32](dev1, 3))
	pin := view.Must(pinned.New(dev0, arena.Options{})) // serves every device
	in, out := view.Must(view.New[int32](pin, 3)), view.Must(view.New[int32](pin, 3))

	orPanic(in.Fill(7))
	orPanic(hostdev.UploadAsync(s0, on0, in))
	orPanic(hostdev.CopyAsync(s1, on1, on0)) // with or without peer access
	orPanic(hostdev.DownloadAsync(s1, out, on1))
	fmt.Println(out, "with", s1.Stats().Staged, "bytes staged")
	fmt.Println("wrong device:", errors.Is(hostdev.Upload(s0, on1, in), view.ErrLocation))
	// Output:
	// int32[3] [7 7 7] with 0 bytes staged
	// wrong device: true
}
