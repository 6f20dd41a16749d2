//go:build !unix

package output

import "os"

func writeFile(file *os.File, p []byte) error {
	_, err := file.Write(p)
	return err
}
