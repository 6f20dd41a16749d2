package swarm

import "slices"

// The loop's buffers are nearly empty in most ticks, and huge in a few.

// push is append with less copying: append grows a large slice by only a quarter.
func push[T any](buffer []T, value T) []T {
	if len(buffer) == cap(buffer) {
		buffer = slices.Grow(buffer, len(buffer)+1)
	}
	return append(buffer, value)
}

// reuse empties a buffer for its next use, and lets one go that a burst blew up.
func reuse[T any](buffer []T) []T {
	if cap(buffer) > 256 && len(buffer) < cap(buffer)/8 {
		return nil
	}
	clear(buffer)
	return buffer[:0]
}
