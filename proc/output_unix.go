//go:build unix

package proc

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// output carries one pipe to one writer. While the writer is slow the pipe is
// not read, which holds back the child and loses nothing.
type output struct {
	source
	name   string
	run    *running
	writer io.Writer
	gate   *gate
	failed bool // the writer's failure has been reported

	lines   splitter      // for a LineWriter
	awaited lineReadiness // nil once the child is ready
	scanned splitter      // for awaited
}

// addOutputs gives the child its descriptors 1 and 2.
func (r *running) addOutputs(l *launch) error {
	stdout, stderr := r.Stdout, r.Stderr
	if stdout == nil {
		stdout = os.Stdout
	}
	if stderr == nil {
		stderr = os.Stderr
	}
	if err := r.addOutput(l, "Stdout", stdout); err != nil {
		return fmt.Errorf("field Stdout: %w", err)
	}
	if sameWriter(stdout, stderr) {
		l.files = append(l.files, l.files[1])
	} else if err := r.addOutput(l, "Stderr", stderr); err != nil {
		return fmt.Errorf("field Stderr: %w", err)
	}
	return nil
}

func (r *running) addOutput(l *launch, name string, w io.Writer) error {
	if private, ok := w.(privatePipe); ok {
		return l.addFile(private.File)
	}
	awaited, _ := r.Ready.(lineReadiness)
	if file, ok := w.(*os.File); ok && awaited == nil {
		return l.addFile(file)
	}
	if w == io.Discard && awaited == nil {
		return l.addNull()
	}
	readEnd, writeEnd, err := newPipe()
	if err != nil {
		return err
	}
	l.addOwned(writeEnd)
	readEnd = park(readEnd)
	o := &output{source: source{fd: readEnd}, name: name, run: r, writer: w, awaited: awaited}
	if merged, ok := w.(*LineWriter); ok {
		w = merged.out
	}
	o.gate = acquireGate(w)
	r.outputs = append(r.outputs, o)
	return os.NewSyscallError("fcntl", unix.SetNonblock(readEnd, true))
}

func (o *output) readOnce() error {
	buffer := buffers.Get().(*buffer)
	defer buffers.Put(buffer)
	n, err := unix.Read(o.fd, buffer[:])
	if err != nil {
		return err
	}
	if n == 0 {
		return io.EOF
	}
	o.scan(buffer[:n])
	o.deliver(buffer[:n])
	return nil
}

func (o *output) scan(p []byte) {
	if o.awaited == nil {
		return
	}
	if isClosed(o.run.ready) {
		o.awaited, o.scanned = nil, splitter{}
		return
	}
	o.scanned.feed(p, func(line []byte, _ bool) {
		if o.awaited.matches(line) {
			o.run.reportReady()
		}
	})
}

func (o *output) deliver(p []byte) {
	if merged, ok := o.writer.(*LineWriter); ok {
		o.writeLines(merged, func(emit emitFunc) { o.lines.feed(p, emit) })
		return
	}
	o.write(func() error { return writeAll(o.writer, p) })
}

func (o *output) writeLines(to *LineWriter, split func(emitFunc)) {
	c := o.run.Child
	batch := lineBatch{from: OutputLine{Time: c.Clock().Now(), Pool: c.Pool(), Slot: c.Slot(), Generation: c.Generation()}}
	if split(batch.add); len(batch.lines) > 0 {
		o.write(func() error { return to.writeLines(batch.lines) })
	}
}

// write keeps trying after a failure, since a full disk may have room again.
func (o *output) write(f func() error) {
	if err := o.gate.pass(o.run.abandon, f); err != nil && !o.failed {
		o.failed = true
		o.run.Child.Warn(fmt.Errorf("output is being lost: write to %s: %w", o.name, err))
	}
}

// finish delivers what the pipe still holds. It blocks while the writer does.
func (o *output) finish() {
	defer o.gate.release()
	defer o.close()
	o.stop()
	drain(o.fd, o.deliver)
	if merged, ok := o.writer.(*LineWriter); ok {
		o.writeLines(merged, o.lines.flush)
	}
}
