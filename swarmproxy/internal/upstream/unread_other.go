//go:build !linux

package upstream

func lyingUnread(socket, int64) (bool, error) { return false, nil }
