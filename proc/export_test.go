//go:build unix

package proc

import "testing"

// UsePortable runs the rest of the test on the portable back end.
func UsePortable(t testing.TB) {
	SetPortable(true)
	t.Cleanup(func() { SetPortable(false) })
}

// UsePS has the portable back end list processes with another program.
func UsePS(t testing.TB, path string) {
	usual := psPath
	psPath = path
	t.Cleanup(func() { psPath = usual })
}

// SetPortable chooses the back end of a host that is no test.
func SetPortable(on bool) { portableOnly.Store(on) }

// Portable reports whether the portable back end is forced.
func Portable() bool { return portableOnly.Load() }
