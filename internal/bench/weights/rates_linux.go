package main

import (
	"bufio"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tensormem/tensormem/internal/bench/measure"
	"github.com/tensormem/tensormem/internal/testing/slowfs"
	"github.com/tensormem/tensormem/view"
)

//go:embed official.py
var officialScript string

type contender struct {
	name string
	run  func() error
}

// race lets the contenders take turns, each after prepare, and prints and returns their rates in GB/s.
func (r *rig) race(prepare func() error, contenders ...contender) ([]float64, error) {
	times := make([][]float64, len(contenders))
	for range r.turns {
		for k, c := range contenders {
			if err := prepare(); err != nil {
				return nil, err
			}
			took, err := measure.Time(c.run)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			times[k] = append(times[k], float64(took))
		}
	}
	rates := make([]float64, len(contenders))
	for k, c := range contenders {
		rates[k] = float64(r.size) / measure.Median(times[k])
		fmt.Printf("  %-44s %6.2f GB/s\n", c.name, rates[k])
	}
	return rates, nil
}

// cached measures twice, since the size of the writes that made a file decides how large its pages are in the cache.
func (r *rig) cached() error {
	fmt.Println("Cached file into host memory that exists, as Save wrote it")
	if err := r.raceCached(); err != nil {
		return err
	}
	fmt.Println("The same, written 4 KiB at a time")
	if err := r.rewrite(4 << 10); err != nil {
		return err
	}
	return r.raceCached()
}

func (r *rig) rewrite(block int) error {
	old, err := os.Open(r.path)
	if err != nil {
		return err
	}
	defer old.Close()
	fresh, err := os.Create(r.path + ".new")
	if err != nil {
		return err
	}
	// The wrappers keep CopyBuffer from leaving the copy to the system.
	_, err = io.CopyBuffer(struct{ io.Writer }{fresh}, struct{ io.Reader }{old}, make([]byte, block))
	return errors.Join(err, fresh.Sync(), fresh.Close(), os.Rename(fresh.Name(), r.path))
}

func (r *rig) raceCached() error {
	contenders := []contender{{"Open, Load and Close", r.load}, r.plainRead(false, 16, 2<<20), {"memory to memory, with no file", r.copyInMemory}}
	if r.python != "" {
		official, stop, err := r.startOfficial()
		if err != nil {
			return err
		}
		defer stop()
		contenders = append(contenders, official)
	}
	rates, err := r.race(func() error {
		time.Sleep(250 * time.Millisecond) // PyTorch's threads spin for a while after its turn
		return nil
	}, contenders...)
	if err == nil && r.python != "" {
		fmt.Printf("  %.2f times as fast as the official package\n", rates[0]/rates[3])
	}
	return err
}

// copyInMemory moves as many bytes as a load does, which is the most that the machine could give one.
func (r *rig) copyInMemory() error {
	half := int(r.size / 2)
	first, second := view.Must(r.memory.Window(0, half)), view.Must(r.memory.Window(half, half))
	return errors.Join(view.Copy(first, second), view.Copy(second, first))
}

// startOfficial starts Python, which loads the file once for each line that it is sent.
func (r *rig) startOfficial() (c contender, stop func(), err error) {
	cmd := exec.Command(r.python, "-c", officialScript, r.path)
	cmd.Stderr = os.Stderr
	requests, inErr := cmd.StdinPipe()
	output, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return c, nil, err
	}
	replies := bufio.NewReader(output)
	c = contender{"official load_file and copy_", func() error {
		_, sendErr := io.WriteString(requests, "\n")
		_, err := replies.ReadString('\n')
		return errors.Join(sendErr, err)
	}}
	stop = func() { _, _ = requests.Close(), cmd.Wait() }
	if err := c.run(); err != nil { // the first turn imports torch and allocates
		stop()
		return c, nil, err
	}
	return c, stop, nil
}

// plainRead reads the file's bytes into aligned memory, and does nothing else.
func (r *rig) plainRead(direct bool, readers, block int) contender {
	flags, kind := os.O_RDONLY, "pread"
	if direct {
		flags, kind = flags|unix.O_DIRECT, "direct I/O"
	}
	return contender{fmt.Sprintf("%s, %d readers of %d KiB", kind, readers, block>>10), func() error {
		file, err := os.OpenFile(r.path, flags, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		memory := view.Must(r.memory.Data())[-view.Must(r.memory.Tensor().Address())%4096:]
		var next atomic.Int64
		var all sync.WaitGroup
		errs := make([]error, readers)
		for k := range errs {
			all.Go(func() {
				for errs[k] == nil {
					at := next.Add(int64(block)) - int64(block)
					if at+int64(block) > r.size {
						return
					}
					_, errs[k] = file.ReadAt(memory[at:][:block], at)
				}
			})
		}
		all.Wait()
		return errors.Join(errs...)
	}}
}

// uncache drops a file from the page cache.
func uncache(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
}

func (r *rig) cold() error {
	fmt.Println("Cold file into host memory that exists")
	rates, err := r.race(func() error { return uncache(r.path) }, contender{"Open, Load and Close", r.load},
		r.plainRead(false, 2, 8<<20), r.plainRead(false, 16, 2<<20), r.plainRead(true, 4, 8<<20), r.plainRead(true, 16, 2<<20))
	if err == nil {
		fmt.Printf("  %.2f of the best pread, and %.2f of the best direct I/O\n", rates[0]/max(rates[1], rates[2]), rates[0]/max(rates[3], rates[4]))
	}
	return err
}

func (r *rig) slow() error {
	fmt.Println("FUSE mount that takes 2 ms for each read")
	mount, err := slowfs.Start(slowfs.Options{Folder: filepath.Dir(r.path), Delay: 2 * time.Millisecond})
	if err != nil {
		fmt.Println("  not measured:", err)
		return nil
	}
	took, err := measure.Time(func() error { return loadFrom(filepath.Join(mount.Path, filepath.Base(r.path)), r.place) })
	counts, stopErr := mount.Stop()
	fmt.Printf("  %.2f GB/s, with %.1f reads in flight on average and %d at most\n",
		float64(r.size)/float64(took), float64(counts.Busy)/float64(took), counts.MostInFlight)
	return errors.Join(err, stopErr)
}
