// Package chans asks about channels without waiting.
package chans

// Closed reports whether c, on which nothing is ever sent, has been closed.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
