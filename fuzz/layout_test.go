package fuzz

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/internal/testing/model"
)

// FuzzLayout covers derivations of layouts and tensors, reinterpretation, 4-bit views and overflow.
func FuzzLayout(f *testing.F) {
	onTapes(f, 96, func(t *testing.T, tape *model.Tape) {
		check := model.One(tape.Pick, model.CheckLayouts, model.CheckTensors, model.CheckOverflow)
		require.NoError(t, check(tape.Pick))
	})
}
