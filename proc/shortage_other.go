//go:build !unix

package proc

// isShortage is false, since these systems put no low limit on a program's handles.
func isShortage(error) bool { return false }
