package output

import (
	"io"
	"os"
)

// WriteAll makes an error of a short write, and of a broken pipe at the host's own output.
func WriteAll(w io.Writer, p []byte) error {
	if file, ok := w.(*os.File); ok && file != nil {
		return writeFile(file, p)
	}
	n, err := w.Write(p)
	if err == nil && n < len(p) {
		return io.ErrShortWrite
	}
	return err
}
