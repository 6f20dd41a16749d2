// Package need finds the programs that integration tests run.
package need

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Program returns the path of the named program. It looks in PATH, and then in
// the places where Debian keeps servers out of a user's PATH. Without the
// program the test skips, or fails if the variable CI is set.
func Program(t testing.TB, name string) string {
	t.Helper()
	postgres, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name) // the pattern is valid
	for _, candidate := range append([]string{name, "/usr/sbin/" + name}, postgres...) {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is not installed, and CI must not skip", name)
	}
	t.Skipf("%s is not installed", name)
	return ""
}
