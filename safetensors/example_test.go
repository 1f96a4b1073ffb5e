package safetensors_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/safetensors"
	"github.com/tensormem/tensormem/view"
)

// exampleModel saves a small model, and returns its folder.
func exampleModel() string {
	folder := view.Must(os.MkdirTemp("", "model"))
	err := safetensors.Save(filepath.Join(folder, "model.safetensors"), map[string]view.Tensor{
		"mlp.weight":     view.Must(view.Of([]float32{1, 2, 3, 4, 5, 6, 7, 8}, 2, 4)).Tensor(),
		"optimizer.step": view.Must(view.Of([]int64{1000})).Tensor(),
	}, map[string]string{"format": "pt"})
	if err != nil {
		panic(err)
	}
	return folder
}

func Example() {
	folder := exampleModel()
	defer func() { _ = os.RemoveAll(folder) }()

	dev := view.Must(hostdev.OpenEmulated()) // hostdev.Open(0) for a GPU
	defer dev.Close()
	c := view.Must(safetensors.Open(folder))
	defer c.Close()
	weights := view.Must(c.Load(context.Background(), dev, safetensors.LoadOptions{}))

	fmt.Println(c.Names(), c.Metadata())
	fmt.Println(weights["mlp.weight"].Shape(), weights["mlp.weight"].Location())
	// Output:
	// [mlp.weight optimizer.step] map[format:pt]
	// [2,4] device
}

// Each of two devices gets half of a weight's columns, as bfloat16. The optimizer's state is never read.
func ExampleCheckpoint_Load() {
	folder := exampleModel()
	defer func() { _ = os.RemoveAll(folder) }()
	devices := []*hostdev.Device{view.Must(hostdev.OpenEmulated()), view.Must(hostdev.OpenEmulated())}
	defer devices[0].Close()
	defer devices[1].Close()
	c := view.Must(safetensors.Open(folder))
	defer c.Close()

	place := func(name string, w view.Tensor) (parts []safetensors.Part, err error) {
		if strings.HasPrefix(name, "optimizer.") {
			return nil, nil
		}
		width := w.Shape().Dim(1) / len(devices)
		for rank, dev := range devices {
			columns, err := w.Slice(1, rank*width, (rank+1)*width)
			if err != nil {
				return nil, err
			}
			parts = append(parts, safetensors.Part{Name: fmt.Sprint(name, "/", rank), Source: columns, DType: dtype.BF16, Allocator: dev})
		}
		return parts, nil
	}
	weights := view.Must(c.Load(context.Background(), nil, safetensors.LoadOptions{Place: place}))

	fmt.Println(len(weights), weights["mlp.weight/1"].DType(), weights["mlp.weight/1"].Shape())
	// Output: 2 bfloat16 [2,2]
}
