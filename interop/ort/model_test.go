package ort_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	onnx "github.com/yalue/onnxruntime_go"

	"github.com/tensormem/tensormem/interop/ort"
)

func TestMain(m *testing.M) {
	onnx.SetSharedLibraryPath(os.Getenv("ONNXRUNTIME_LIB"))
	if err := onnx.InitializeEnvironment(); err != nil {
		fmt.Fprintf(os.Stderr, "%v\n`make interop-ort` installs the runtime and sets ONNXRUNTIME_LIB.\n", err)
		os.Exit(1)
	}
	m.Run()
}

// The models are written as protocol buffers, with the field numbers and element types of onnx.proto.
const (
	onnxF32    = 1
	onnxI64    = 7
	onnxString = 8
	onnxBool   = 9
)

func number(field, n uint64) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(nil, field<<3), n)
}

func message(field uint64, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.AppendUvarint(binary.AppendUvarint(nil, field<<3|2), uint64(len(body))), body...)
}

func text(field uint64, s string) []byte { return message(field, []byte(s)) }

// input and output declare tensors of any shape. The output is named y.
func input(name string, element uint64) []byte { return message(11, valueInfo(name, element)) }
func output(element uint64) []byte             { return namedOutput("y", element) }

func namedOutput(name string, element uint64) []byte { return message(12, valueInfo(name, element)) }

// initializer declares a constant float32 vector.
func initializer(name string, elements ...float32) []byte {
	raw, _ := binary.Append(nil, binary.LittleEndian, elements)
	return message(5, number(1, uint64(len(elements))), number(2, onnxF32), text(8, name), message(9, raw))
}

// constant makes y a constant.
func constant(elements ...float32) []byte { return initializer("y", elements...) }

func valueInfo(name string, element uint64) []byte {
	return append(text(1, name), message(2, message(1, number(1, element)))...)
}

func node(op, result string, operands []string, attributes ...[]byte) []byte {
	fields := slices.Concat(text(4, op), text(2, result), slices.Concat(attributes...))
	for _, name := range operands {
		fields = append(fields, text(1, name)...)
	}
	return message(1, fields)
}

// castTo is the attribute of a Cast.
func castTo(element uint64) []byte {
	return message(5, text(1, "to"), number(3, element), number(20, 2))
}

func model(graph ...[]byte) []byte {
	return slices.Concat(number(1, 10), message(8, number(2, 21)), message(7, text(2, "test"), slices.Concat(graph...)))
}

func destroy(t testing.TB, x interface{ Destroy() error }) { require.NoError(t, x.Destroy()) }

func newSession(t testing.TB, graph ...[]byte) *onnx.DynamicAdvancedSession {
	t.Helper()
	return sessionWith(t, func(*onnx.SessionOptions) {}, graph...)
}

func sessionWith(t testing.TB, configure func(*onnx.SessionOptions), graph ...[]byte) *onnx.DynamicAdvancedSession {
	t.Helper()
	options, err := onnx.NewSessionOptions()
	require.NoError(t, err)
	defer destroy(t, options)
	configure(options)
	require.NoError(t, options.SetIntraOpNumThreads(1))
	session, err := onnx.NewDynamicAdvancedSessionWithONNXData(model(graph...), nil, nil, options)
	require.NoError(t, err)
	t.Cleanup(func() { destroy(t, session) })
	return session
}

// unary is the model y = op(x).
func unary(t testing.TB, op string, x, y uint64, attributes ...[]byte) *onnx.DynamicAdvancedSession {
	t.Helper()
	return newSession(t, input("x", x), output(y), node(op, "y", []string{"x"}, attributes...))
}

func bind(t testing.TB, session *onnx.DynamicAdvancedSession, o ort.Options, inputs ...string) *ort.Binding {
	t.Helper()
	b, err := ort.Bind(session, inputs, []string{"y"}, o)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b
}

// negation binds y = -x for float32.
func negation(t testing.TB, o ort.Options) *ort.Binding {
	t.Helper()
	return bind(t, unary(t, "Neg", onnxF32, onnxF32), o, "x")
}
