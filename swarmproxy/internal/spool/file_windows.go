package spool

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// createUnnamed comes as near as Windows allows: the name goes when the file is closed, or the host ends.
func createUnnamed() (*os.File, error) {
	name := filepath.Join(os.TempDir(), "swarmproxy"+rand.Text())
	return os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL|windows.O_FILE_FLAG_DELETE_ON_CLOSE, 0o600)
}
