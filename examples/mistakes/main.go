// Mistakes makes one mistake with tensor memory, for trying the tools that find it. docs/debugging.md has the commands.
//
// Usage:
//
//	mistakes leak PROFILE | full | race | stale | raw | fault
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/tensormem/tensormem/arena"
	"github.com/tensormem/tensormem/arena/memprof"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/pinned"
	"github.com/tensormem/tensormem/view"
)

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	dev := view.Must(hostdev.OpenEmulated())
	defer dev.Close()
	pin, s := view.Must(pinned.New(dev, arena.Options{Name: "inputs"})), view.Must(dev.NewStream())
	if len(args) == 2 && args[0] == "leak" {
		return leak(pin, s, args[1])
	}
	if len(args) == 1 {
		switch args[0] {
		case "full":
			return full(dev)
		case "race":
			return race(pin, s)
		case "stale":
			return stale(pin)
		case "raw":
			return raw(pin)
		case "fault":
			dev.Emulator().FailTransfer(1)
			return serve(pin, s)
		}
	}
	return errors.New("usage: mistakes leak PROFILE | full | race | stale | raw | fault")
}

// serve frees its input, and forgets the copy on the device.
func serve(pin view.Allocator, s *hostdev.Stream) error {
	in := view.Must(view.New[float32](pin, 64, 1024))
	onDevice := view.Must(view.Uninit[float32](s.Device(), 64, 1024))
	return errors.Join(hostdev.Upload(s, onDevice, in), in.Free())
}

func leak(pin view.Allocator, s *hostdev.Stream, path string) error {
	memprof.Start(1)
	for range 100 {
		if err := serve(pin, s); err != nil {
			return err
		}
	}
	fmt.Println(s.Device().Stats())
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(memprof.Write(f), f.Close())
}

// race writes the next batch while the last one is still on its way.
func race(pin view.Allocator, s *hostdev.Stream) error {
	in, onDevice := view.Must(view.New[float32](pin, 1024)), view.Must(view.Uninit[float32](s.Device(), 1024))
	data := view.Must(in.Data())
	if err := hostdev.UploadAsync(s, onDevice, in); err != nil {
		return err
	}
	data[0] = 1
	return s.Sync(context.Background())
}

// stale uses a view after its Free.
func stale(pin view.Allocator) error {
	v := view.Must(view.New[float32](pin, 1024))
	if err := v.Free(); err != nil {
		return err
	}
	return v.Fill(1)
}

// raw uses a slice after its Free, and so reads the next tensor's value.
func raw(pin view.Allocator) error {
	v := view.Must(view.New[float32](pin, 1024))
	data := view.Must(v.Data())
	if err := v.Free(); err != nil {
		return err
	}
	view.Must(view.New[float32](pin, 1024)).Set(42, 0)
	fmt.Println(data[0])
	return nil
}

// full forgets to release a hold, and so runs out of room.
func full(dev *hostdev.Device) error {
	memprof.Start(1)
	cache := view.Must(dev.NewArena(arena.Options{Name: "cache", Limit: 4 << 20}))
	for {
		v, err := view.Uninit[byte](cache, 1<<20)
		if err != nil {
			return err
		}
		view.Must(v.Tensor().Hold())
		if err := v.Free(); err != nil {
			return err
		}
	}
}
