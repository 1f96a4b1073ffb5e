package bare

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensormem/tensormem/hostdev"
	"github.com/tensormem/tensormem/internal/testing/standin"
)

func TestEveryWayMovesTheSameBytes(t *testing.T) {
	controls := standin.Require(t)
	before := controls.Counters()
	dev, err := hostdev.Open(0)
	require.NoError(t, err)
	l, err := Open(dev, 3, 100)
	require.NoError(t, err)

	value := byte(0)
	for _, upload := range []func(int) error{l.Upload, l.NeededUpload} {
		value++
		start := controls.Counters()
		require.NoError(t, l.Host.Fill(value))
		require.NoError(t, upload(4))
		require.NoError(t, l.Host.Fill(0))
		require.NoError(t, l.Download(3))
		got, err := l.Host.ConstData()
		require.NoError(t, err)
		assert.Equal(t, bytes.Repeat([]byte{value}, 300), got)
		assert.EqualValues(t, 7, controls.Counters().Copies-start.Copies)
	}

	require.NoError(t, l.Close())
	require.NoError(t, dev.Close())
	after := controls.Counters()
	assert.Equal(t, before.Violations, after.Violations)
	assert.Equal(t, before.Streams, after.Streams)
	assert.Equal(t, before.Events, after.Events)
}
