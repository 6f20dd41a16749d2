//go:build unix || windows

package fdio

import "syscall"

// control calls use with c's descriptor or handle, which stays open meanwhile. Unlike
// os.File.Fd, it leaves the mode alone.
func control[D ~int | ~uintptr](c syscall.Conn, use func(D) error) error {
	conn, err := c.SyscallConn()
	if err != nil {
		return err
	}
	if closed := conn.Control(func(fd uintptr) { err = use(D(fd)) }); closed != nil {
		return closed
	}
	return err
}
