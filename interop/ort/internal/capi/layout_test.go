package capi

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	onnx "github.com/yalue/onnxruntime_go"
)

func TestSessionLayout(t *testing.T) {
	require.True(t, knownLayout)
	inner := reflect.TypeFor[onnx.DynamicAdvancedSession]().Field(0).Type
	require.Equal(t, reflect.TypeFor[*onnx.AdvancedSession](), inner)
	first := inner.Elem().Field(0)
	require.Equal(t, "ortSession", first.Name)
	require.Contains(t, first.Type.String(), "OrtSession")
}
