package view_test

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/tensormem/tensormem/internal/testing/model"
	"github.com/tensormem/tensormem/internal/testing/model/property"
	"github.com/tensormem/tensormem/view"
)

func TestTensorsMatchTheModel(t *testing.T) { property.Check(t, 1500, model.CheckTensors) }

func TestViewsMatchTheModel(t *testing.T) {
	property.Check(t, 1000, func(p model.Pick) error {
		l := model.Source(p, model.Dims(p, 6))
		v, err := view.Strided(view.Must(counting(l.Len()).Data()), l.Offset, l.Dims, l.Strides)
		if err != nil {
			return err
		}
		want := l.List()
		for range 3 {
			o := model.DrawOp(p, want.Dims)
			var refusal error
			want, refusal = model.Apply(o, want)
			if v, err = model.Apply(o, v); err != nil || refusal != nil {
				return model.Agree(err, refusal)
			}
			var got []int
			for x, err := range v.Values() {
				if err != nil {
					return err
				}
				got = append(got, int(x))
			}
			if !slices.Equal(got, want.At) {
				return fmt.Errorf("%s gave %v, and the model has %v", o, got, want.At)
			}
		}
		return nil
	})
}

func TestCopiesMatchTheModel(t *testing.T) {
	property.Check(t, 1000, func(p model.Pick) error {
		c := model.DrawCopy(p)
		to := model.Noise(1, c.BufferSize())
		from := model.One(p, model.Noise(2, len(to)), to)
		dst, src, err := c.Operands(vector(to...).Tensor().Buffer(), vector(from...).Tensor().Buffer())
		if err != nil {
			return err
		}
		want := c.Result(to, from)
		if err := view.Copy(dst, src); err != nil {
			return err
		}
		return model.SameBytes(to, want)
	})
}

func TestCopiesWithOptionsMatchTheModel(t *testing.T) {
	property.Check(t, 5000, func(p model.Pick) error {
		c := model.DrawCopyWithOptions(p)
		to := model.Noise(1, c.BufferSize())
		from := model.One(p, model.Noise(2, len(to)), to)
		c.SetValues(from, uint64(p(64)))
		dst, src, err := c.Operands(vector(to...).Tensor().Buffer(), vector(from...).Tensor().Buffer())
		if err != nil {
			return err
		}
		call := view.Copy[view.Tensor, view.Padded]
		if c.Converts() || p(2) == 1 {
			call = view.Convert
		}
		want, refusal := c.Outcome(to, from)
		if err := cmp.Or(model.Agree(call(dst, src, c.List()...), refusal), model.SameBytes(to, want)); err != nil {
			return fmt.Errorf("%+v: %w", c, err)
		}
		return nil
	})
}
