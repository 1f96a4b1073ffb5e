package dtype_test

import (
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/dtype"
)

func checkOf[T dtype.Element](t *testing.T, want dtype.DType) {
	t.Helper()
	var got dtype.DType
	require.Zero(t, testing.AllocsPerRun(10, func() { got = dtype.Of[T]() }))
	require.Equal(t, want, got)
	require.Equal(t, int(reflect.TypeFor[T]().Size())*8, got.Bits())
	require.Zero(t, got.Align()%reflect.TypeFor[T]().Align())
	require.LessOrEqual(t, got.Align(), 8)
}

func TestOfAgreesWithGo(t *testing.T) {
	checkOf[bool](t, dtype.Bool)
	checkOf[int8](t, dtype.I8)
	checkOf[int16](t, dtype.I16)
	checkOf[int32](t, dtype.I32)
	checkOf[int64](t, dtype.I64)
	checkOf[uint8](t, dtype.U8)
	checkOf[uint16](t, dtype.U16)
	checkOf[uint32](t, dtype.U32)
	checkOf[uint64](t, dtype.U64)
	checkOf[float32](t, dtype.F32)
	checkOf[float64](t, dtype.F64)
	checkOf[complex64](t, dtype.C64)
	checkOf[complex128](t, dtype.C128)
	checkOf[dtype.Float16](t, dtype.F16)
	checkOf[dtype.BFloat16](t, dtype.BF16)
	checkOf[dtype.Float8E4M3](t, dtype.F8E4M3)
	checkOf[dtype.Float8E5M2](t, dtype.F8E5M2)
	checkOf[dtype.Float8E4M3FNUZ](t, dtype.F8E4M3FNUZ)
	checkOf[dtype.Float8E5M2FNUZ](t, dtype.F8E5M2FNUZ)
	checkOf[dtype.Float8E8M0](t, dtype.F8E8M0)
}

func TestFormatsOfOneWidthDoNotConvert(t *testing.T) {
	require.False(t, reflect.TypeFor[dtype.Float16]().ConvertibleTo(reflect.TypeFor[dtype.BFloat16]()))
	require.False(t, reflect.TypeFor[dtype.Float8E4M3]().ConvertibleTo(reflect.TypeFor[dtype.Float8E5M2]()))
}

func TestSize(t *testing.T) {
	for _, c := range []struct {
		d       dtype.DType
		n, want int
	}{
		{dtype.F32, 0, 0}, {dtype.F32, 3, 12}, {dtype.I4, 5, 3}, {dtype.U4, 4, 2},
		{dtype.F4E2M1, math.MaxInt, math.MaxInt/2 + 1}, {dtype.U8, math.MaxInt, math.MaxInt},
		{dtype.F64, math.MaxInt / 8, math.MaxInt - 7}, {dtype.F64, math.MaxInt/8 + 1, -1}, {dtype.C128, math.MaxInt/8 + 1, -1},
		{dtype.U8, -1, -1}, {dtype.I4, -1, -1}, {dtype.Invalid, 0, -1}, {200, 1, -1},
	} {
		got, ok := c.d.Size(c.n)
		require.Equal(t, c.want >= 0, ok, "%d of %v", c.n, c.d)
		require.Equal(t, max(c.want, 0), got, "%d of %v", c.n, c.d)
	}
}

func TestEveryTag(t *testing.T) {
	for i := range 256 {
		d := dtype.DType(i)
		name := d.String()
		require.Equal(t, strings.Contains(name, "int"), d.IsInteger(), name)
		require.Equal(t, strings.Contains(name, "float"), d.IsFloat(), name)
		require.Equal(t, strings.Contains(name, "complex"), d.IsComplex(), name)
		require.Equal(t, d == dtype.I4 || d == dtype.U4 || d == dtype.F4E2M1, d.IsPacked(), name)
		require.Equal(t, d >= dtype.Bool && d <= dtype.F4E2M1, d.Bits() > 0, name)
		require.Positive(t, d.Align(), name)

		text, err := d.MarshalText()
		back := dtype.F32
		if d == dtype.Invalid || d > dtype.F4E2M1 {
			require.ErrorIs(t, err, dtype.ErrUnknown)
			require.ErrorIs(t, back.UnmarshalText([]byte(name)), dtype.ErrUnknown)
			require.Equal(t, dtype.F32, back)
			continue
		}
		require.NoError(t, err)
		require.NoError(t, back.UnmarshalText(text))
		require.Equal(t, d, back)
	}
}

func BenchmarkOf(b *testing.B) {
	for b.Loop() {
		dtype.Of[float32]()
	}
}
