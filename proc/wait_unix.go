//go:build unix && !aix

package proc

import "golang.org/x/sys/unix"

const noHang = unix.WNOHANG
