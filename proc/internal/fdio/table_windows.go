package fdio

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/windows"
)

// Table lists a child's standard input, output and error. It holds inheritable
// copies, so the host may close its own at any time.
type Table struct{ Handles []windows.Handle }

var errOnlyThree = fmt.Errorf("a child on Windows inherits only its standard input, output and error: %w", errors.ErrUnsupported)

// AddCopy adds c.
func (t *Table) AddCopy(c syscall.Conn) error {
	if len(t.Handles) == 3 {
		return errOnlyThree
	}
	return control(c, func(h windows.Handle) error {
		self := windows.CurrentProcess()
		if err := windows.DuplicateHandle(self, h, self, &h, 0, true, windows.DUPLICATE_SAME_ACCESS); err != nil {
			return os.NewSyscallError("DuplicateHandle", err)
		}
		t.Handles = append(t.Handles, h)
		return nil
	})
}

// AddNull adds the null device.
func (t *Table) AddNull() error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	return t.AddCopy(null)
}

// AddAgain repeats the last handle.
func (t *Table) AddAgain() { t.Handles = append(t.Handles, t.Handles[len(t.Handles)-1]) }

// AddFile adds f.
func (t *Table) AddFile(f *os.File) error {
	if f == nil {
		return errOnlyThree
	}
	f.Fd() // takes an overlapped file out of Go's poller, which would get the child's results
	return t.AddCopy(f)
}

// AddApart adds f, as programs here do not change the mode of their output.
func (t *Table) AddApart(f *os.File, _ bool) (added bool, err error) { return true, t.AddFile(f) }

// AddPipe adds the writing end of a new pipe, and returns the other.
func (t *Table) AddPipe() (*Source, error) {
	r, w, err := OutputPipe()
	if err != nil {
		return nil, err
	}
	defer w.Close()
	if err := t.AddCopy(w); err != nil {
		r.Close()
		return nil, err
	}
	return &Source{pipe: r}, nil
}

// Unique lists each handle once.
func (t *Table) Unique() []windows.Handle { return slices.Compact(slices.Clone(t.Handles)) }

// Close closes the table's copies.
func (t *Table) Close() {
	for _, h := range t.Unique() {
		CloseHandle(h)
	}
	t.Handles = nil
}

// HostOutput returns the writer for the host's os.Stdout or os.Stderr. A service or
// a program with windows has neither.
func HostOutput(f *os.File) io.Writer {
	open := false
	_ = control(f, func(h windows.Handle) error { // fails for a file that is nil or closed
		_, err := windows.GetFileType(h) // Stat can give the same error for a handle that takes writes
		open = !errors.Is(err, windows.ERROR_INVALID_HANDLE)
		return nil
	})
	if !open {
		return io.Discard
	}
	return f
}

var compareObjectHandles = windows.NewLazySystemDLL("kernelbase.dll").NewProc("CompareObjectHandles")

// Distinct reports whether two files differ that os.SameFile takes for one, as it
// does any two pipes or devices.
func Distinct(a, b *os.File) bool {
	same := false
	_ = control(a, func(a windows.Handle) error { // a closed file is like no other
		return control(b, func(b windows.Handle) error {
			same = isOnDisk(a) && isOnDisk(b) || isConsole(a) && isConsole(b) || isOneObject(a, b)
			return nil
		})
	})
	return !same
}

func isOnDisk(h windows.Handle) bool {
	kind, _ := windows.GetFileType(h) // unknown, if this fails
	return kind == windows.FILE_TYPE_DISK
}

func isConsole(h windows.Handle) bool { return windows.GetConsoleMode(h, new(uint32)) == nil }

func isOneObject(a, b windows.Handle) bool {
	if compareObjectHandles.Find() != nil {
		return a == b
	}
	same, _, _ := compareObjectHandles.Call(uintptr(a), uintptr(b))
	return uint32(same) != 0
}

// SetBlocking fails, since no child could inherit the socket.
func SetBlocking(syscall.Conn) error { return errOnlyThree }
