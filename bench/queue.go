package main

import (
	"fmt"

	"github.com/tensormem/tensormem/internal/bench/bare/noop"
	"github.com/tensormem/tensormem/internal/bench/measure"
)

var queueMethod = fmt.Sprintf("%d bytes, against a do-nothing driver. The bare calls lock the thread, push the context, queue the copy, "+
	"record an event, pop and unlock. UploadAsync includes its share of retiring finished transfers.", noop.Size)

func queueing(t *table) error {
	t.text = [][]string{{"Tensors in rotation", "UploadAsync", "Bare driver calls", "The library's own", "Own over bare"}}
	for _, tensors := range []int{1, 32} {
		fmt.Fprintf(t.progress, "%s: %d\n", t.title, tensors)
		cost, err := noop.Measure(t.effort, tensors)
		if err != nil {
			return err
		}
		t.text = append(t.text, []string{
			fmt.Sprint(tensors), measure.Duration(cost.Upload.Nanos), measure.Duration(cost.Bare.Nanos),
			measure.Duration(cost.Own()), measure.Figure(cost.Ratio()),
		})
	}
	return nil
}
