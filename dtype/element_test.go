package dtype_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tensormem/tensormem/dtype"
)

func TestNamedTypesCountAsWhatTheyAreBuiltOn(t *testing.T) {
	type (
		mask   bool
		token  int32
		offset int64
		colour uint32
		hash   uint64
		logit  float32
		weight float64
		bin    complex64
		phase  complex128
	)
	assert.Equal(t,
		[]dtype.DType{dtype.Bool, dtype.I32, dtype.I64, dtype.U32, dtype.U64, dtype.F32, dtype.F64, dtype.C64, dtype.C128},
		[]dtype.DType{
			dtype.Of[mask](), dtype.Of[token](), dtype.Of[offset](), dtype.Of[colour](), dtype.Of[hash](),
			dtype.Of[logit](), dtype.Of[weight](), dtype.Of[bin](), dtype.Of[phase](),
		})
}
