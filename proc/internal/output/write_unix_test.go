//go:build unix

package output

import (
	"bytes"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAWriteWaitsForAPipeThatHasBecomeNonBlocking(t *testing.T) {
	var ends [2]int
	require.NoError(t, syscall.Pipe(ends[:]))
	reader, writer := os.NewFile(uintptr(ends[0]), "reader"), os.NewFile(uintptr(ends[1]), "writer")
	defer reader.Close()
	require.NoError(t, syscall.SetNonblock(ends[1], true))
	sent := bytes.Repeat([]byte("line\n"), 1<<20)
	go func() {
		defer writer.Close()
		assert.NoError(t, WriteAll(writer, sent))
	}()
	got, err := io.ReadAll(reader)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(sent, got), "%d of %d bytes", len(got), len(sent))
}

func TestAWriteToAFileEndsAtItsDeadlineOrWhenItIsClosed(t *testing.T) {
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	require.NoError(t, writer.SetWriteDeadline(time.Now().Add(time.Millisecond)))
	assert.ErrorIs(t, WriteAll(writer, make([]byte, 8<<20)), os.ErrDeadlineExceeded)
	require.NoError(t, writer.Close())
	assert.ErrorContains(t, WriteAll(writer, []byte("x")), "closed")
}
