//go:build unix

package proc

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxNotification = 4096
	// maxSocketDir leaves room for a folder and a name in a socket's address,
	// which holds 104 bytes on macOS and the BSDs.
	maxSocketDir = 70
)

var errWatchdogTrigger = errors.New("the child sent WATCHDOG=trigger")

// notification is what one sd_notify message says.
type notification struct {
	ready, heartbeat, trigger bool
	status                    string
	hasStatus                 bool
	extend                    time.Duration
}

// parseNotification skips what it does not know, as the protocol asks.
func parseNotification(message string) notification {
	var n notification
	for line := range strings.Lines(message) {
		key, value, ok := strings.Cut(strings.TrimRight(line, "\x00\r\n"), "=")
		if !ok {
			continue
		}
		switch key {
		case "READY":
			n.ready = n.ready || value == "1"
		case "WATCHDOG":
			n.heartbeat = n.heartbeat || value == "1"
			n.trigger = n.trigger || value == "trigger"
		case "STATUS":
			n.status, n.hasStatus = strings.ToValidUTF8(value, "\uFFFD"), true
		case "EXTEND_TIMEOUT_USEC":
			if usec, err := strconv.ParseUint(value, 10, 64); err == nil {
				n.extend = time.Duration(min(usec, math.MaxInt64/1000)) * time.Microsecond
			}
		}
	}
	return n
}

// notifySocket is one start's sd_notify socket. It takes messages from any
// sender, since helpers have pids of their own; file modes keep other users out.
type notifySocket struct {
	source
	path string
}

func openNotifySocket(user *User) (*notifySocket, error) {
	parent := os.TempDir()
	// Another user may be unable to enter the host's own folder.
	if user != nil || len(parent) > maxSocketDir || !filepath.IsAbs(parent) {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "swarm-")
	if err != nil && parent != "/tmp" {
		dir, err = os.MkdirTemp("/tmp", "swarm-")
	}
	if err != nil {
		return nil, err
	}
	fd, err := newDatagramSocket()
	if err != nil {
		os.Remove(dir)
		return nil, os.NewSyscallError("socket", err)
	}
	s := &notifySocket{source: source{fd: fd}, path: filepath.Join(dir, "notify")}
	err = os.NewSyscallError("bind", unix.Bind(fd, &unix.SockaddrUnix{Name: s.path}))
	if err == nil {
		err = os.Chmod(s.path, 0o600)
	}
	if err == nil && user != nil {
		// The folder stays the host's, so the child cannot put anything in it.
		err = errors.Join(os.Chown(s.path, int(user.UID), int(user.GID)), os.Chmod(dir, 0o711))
	}
	if err != nil {
		s.remove()
		return nil, err
	}
	return s, nil
}

// listen hands each message to heard. It reads with no room for descriptors, so
// the kernel closes any that come along, which is the answer to BARRIER=1.
func (s *notifySocket) listen(heard func(notification), warn func(error)) {
	warned := false
	s.watch(func() error {
		buffer := buffers.Get().(*buffer)
		defer buffers.Put(buffer)
		n, err := unix.Read(s.fd, buffer[:maxNotification+1])
		switch {
		case err != nil:
			return err
		case n <= maxNotification:
			heard(parseNotification(string(buffer[:n])))
		case !warned:
			warned = true
			warn(fmt.Errorf("ignoring sd_notify messages longer than %d bytes", maxNotification))
		}
		return nil
	})
}

func (s *notifySocket) remove() {
	s.close()
	os.Remove(s.path)
	os.Remove(filepath.Dir(s.path))
}
