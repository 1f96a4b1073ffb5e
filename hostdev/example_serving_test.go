package hostdev_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

// A request gives up while its download is behind other work. The error says that the data will still arrive.
func Example_cancellation() {
	dev, s := openDevice()
	defer dev.Close()
	pin := view.Must(pinned.New(dev, arena.Options{}))
	logits, out := view.Must(view.New[float32](dev, 4)), view.Must(view.Uninit[float32](pin, 4))
	resume := dev.Emulator().Hold(s) // stands for a long kernel

	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	err := hostdev.Download(s, out, logits, view.WithContext(ctx))
	fmt.Println(errors.Is(err, context.DeadlineExceeded), errors.Is(err, view.ErrPending))
	orPanic(out.Free()) // safe at once: the memory is reused only after the download
	resume()
	// Output: true true
}

// Requests share a budget. Each waits once, for all that it needs, so none can hold half and wait for the rest.
func Example_budget() {
	dev, _ := openDevice()
	defer dev.Close()
	pin := view.Must(pinned.New(dev, arena.Options{Limit: 1 << 20}))
	first, second := arena.NewScope(pin), arena.NewScope(pin)
	defer second.Close()
	ctx := context.Background()

	orPanic(first.Reserve(ctx, 600<<10))
	time.AfterFunc(time.Millisecond, func() { orPanic(first.Close()) })
	orPanic(second.Reserve(ctx, 600<<10)) // returns when the first request has ended
	fmt.Println(view.Must(view.New[float32](second, 150<<10)).Size())
	fmt.Println(errors.Is(second.Reserve(ctx, 2<<20), arena.ErrTooLarge))
	// Output:
	// 614400
	// true
}

// One stream uploads the next batch while another works on this one. The tensors order the two, so nothing synchronises.
func Example_prefetching() {
	dev, compute := openDevice()
	defer dev.Close()
	copies, pin := view.Must(dev.NewStream()), view.Must(pinned.New(dev, arena.Options{}))
	results := view.Must(view.Uninit[int32](dev, 3, 2))
	for k := range 3 {
		host, batch := view.Must(view.Uninit[int32](pin, 2)), view.Must(view.Uninit[int32](dev, 2))
		orPanic(host.Fill(int32(k)))
		orPanic(hostdev.UploadAsync(copies, batch, host))
		orPanic(hostdev.CopyAsync(compute, view.Must(results.Index(0, k)), batch)) // stands for the model
		orPanic(errors.Join(host.Free(), batch.Free()))
	}
	fmt.Println(view.Must(view.Must(hostdev.To[int32](copies, pin, results)).ConstData()))
	// Output: [0 0 1 1 2 2]
}

// An embedding lookup on the device, and a swap of cache blocks to the host.
func Example_gathering() {
	dev, s := openDevice()
	defer dev.Close()
	pin := view.Must(pinned.New(dev, arena.Options{}))
	table := view.Must(hostdev.To[float32](s, dev, view.Must(view.Of([]float32{0, 1, 10, 11, 20, 21, 30, 31}, 4, 2))))

	rows := view.Must(view.Uninit[float32](s, 3, 2))
	orPanic(hostdev.CopyAsync(s, rows, table, view.Pick(0, nil, []int32{3, 0, 3})))

	swap := view.Must(view.New[float32](pin, 3, 2))
	orPanic(hostdev.Download(s, swap, rows, view.Pick(0, []int{2, 0}, []int{0, 1})))
	fmt.Println(view.Must(swap.ConstData()))
	// Output: [0 1 0 0 30 31]
}
