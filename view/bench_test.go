package view_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
	"github.com/tensormem/tensormem/view"
)

// BenchmarkSmall shows the fixed cost of calls that write 256 bytes, or 16 rows of them.
func BenchmarkSmall(b *testing.B) {
	dst, src, half := counting(64), counting(64), vector(make([]dtype.Float16, 64)...)
	untyped, rows, table, indices := dst.Tensor(), counting(16, 64), counting(4096, 64), rand.Perm(4096)[:16]
	for _, c := range []struct {
		name string
		call func() error
	}{
		{"Copy", func() error { return view.Copy(dst, src) }},
		{"Convert", func() error { return view.Convert(dst, half) }},
		{"Affine", func() error { return view.Convert(dst, half, view.Affine(0, []float32{2}, []float32{1})) }},
		{"Pick", func() error { return view.Copy(rows, table, view.Pick(0, nil, indices)) }},
		{"View.Fill", func() error { return dst.Fill(3) }},
		{"Tensor.Fill", func() error { return untyped.Fill(3) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			var err error
			for b.Loop() {
				err = c.call()
			}
			require.NoError(b, err)
		})
	}
}
