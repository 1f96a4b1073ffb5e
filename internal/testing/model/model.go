// Package model is the slow, obvious account of layouts and copies that tests compare the library with. A view is the
// list of its elements' positions, and every operation is done element by element.
//
// Random cases are drawn through a [Pick], so that property tests and fuzz targets share them.
package model

import (
	"errors"
	"fmt"
	"math/rand/v2"
)

// Pick chooses a number in [0, n). Smaller numbers make simpler cases.
type Pick func(n int) int

// Tape is a fuzzer's input, read as choices. Past its end every choice is 0.
type Tape []byte

// Pick is a [Pick] that takes as many bytes as n needs.
func (t *Tape) Pick(n int) int {
	x := uint(0)
	for rest := n - 1; rest > 0 && len(*t) > 0; rest >>= 8 {
		x, *t = x<<8|uint((*t)[0]), (*t)[1:]
	}
	return int(x % uint(n))
}

// Between chooses a number in [lo, hi].
func (p Pick) Between(lo, hi int) int { return lo + p(hi-lo+1) }

// Rarely is true about once in n times.
func (p Pick) Rarely(n int) bool { return p(n) == n-1 }

// Order chooses a permutation of 0 to n-1.
func (p Pick) Order(n int) []int {
	order := make([]int, n)
	for k := range order {
		j := k - p(k+1)
		order[k], order[j] = order[j], k
	}
	return order
}

// One chooses one of its arguments.
func One[T any](p Pick, among ...T) T { return among[p(len(among))] }

// Noise returns n bytes that depend only on the seed.
func Noise(seed uint64, n int) []byte {
	b, source := make([]byte, n), rand.NewPCG(seed, 1)
	var x uint64
	for k := range b {
		if k%8 == 0 {
			x = source.Uint64()
		}
		b[k], x = byte(x), x>>8
	}
	return b
}

// Agree fails unless both are nil, or got matches the sentinel want.
func Agree(got, want error) error {
	if errors.Is(got, want) {
		return nil
	}
	return fmt.Errorf("the error is %q, and the model's is %q", fmt.Sprint(got), fmt.Sprint(want))
}

// SameBytes fails at the first difference.
func SameBytes(got, want []byte) error {
	if len(got) != len(want) {
		return fmt.Errorf("%d bytes, and the model has %d", len(got), len(want))
	}
	for k := range got {
		if got[k] != want[k] {
			return fmt.Errorf("byte %d of %d is %#02x, and the model's is %#02x", k, len(got), got[k], want[k])
		}
	}
	return nil
}
