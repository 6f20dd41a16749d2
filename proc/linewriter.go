package proc

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"strconv"
	"time"

	"github.com/swarm/swarm"
)

// LineWriterOptions configures a [LineWriter].
type LineWriterOptions struct {
	// TimeFormat, if set, is the layout of a timestamp that starts each line,
	// such as [time.TimeOnly].
	TimeFormat string
	// Keep is how many recent lines Tail can replay. It defaults to 1,000.
	Keep int
}

// OutputLine is one line of a child's output.
type OutputLine struct {
	Time       time.Time `json:"time"`
	Pool       string    `json:"pool"` // empty for a line that came through Write
	Slot       int       `json:"slot"`
	Generation int       `json:"generation"`
	// Text is the line as the child wrote it, without its ending.
	Text string `json:"text"`
	// Continued marks a part of a line longer than 16 KiB. The child's next
	// OutputLine goes on from it.
	Continued bool `json:"continued,omitempty"`
}

// LineWriter merges the output of many children into whole lines, each labeled
// with its pool and slot:
//
//	web.2 | listening
//
// Set it as Stdout and Stderr of any number of commands. Colors and tabs pass
// through; other control characters are escaped, so that no child can overwrite
// a label. It runs no goroutine and needs no closing.
type LineWriter struct {
	out        io.Writer
	timeFormat string
	recent     *swarm.Handoff[OutputLine]
	direct     splitter // for Write; guarded by the gate of out
}

const defaultKeep = 1000

// NewLineWriter returns a LineWriter that writes to w, or to the host's
// standard output if w is nil. With [io.Discard], lines only go to tails.
func NewLineWriter(w io.Writer, o LineWriterOptions) (*LineWriter, error) {
	if o.Keep < 0 {
		return nil, fmt.Errorf("proc: field Keep is negative: %d", o.Keep)
	}
	if w == nil {
		w = os.Stdout
	}
	keep := cmp.Or(o.Keep, defaultKeep)
	store, err := swarm.NewMemoryStore[OutputLine](keep)
	if err != nil {
		return nil, err
	}
	recent, err := swarm.NewHandoff(store, swarm.HandoffOptions{Capacity: min(keep, defaultKeep)})
	if err != nil {
		return nil, err
	}
	return &LineWriter{out: w, timeFormat: o.TimeFormat, recent: recent}, nil
}

// Tail follows the lines past a position, as [swarm.Handoff.Tail] does:
// [swarm.Oldest] starts with those that are kept, and [swarm.Latest] with the
// next one. A slow reader holds back no child; it gets an error once it is more
// than Keep lines behind.
func (l *LineWriter) Tail(ctx context.Context, after uint64) iter.Seq2[swarm.Entry[OutputLine], error] {
	return l.recent.Tail(ctx, after)
}

// Write merges the host's own lines with the children's, without a label. An
// unfinished line waits for its ending. It is safe from any goroutine.
func (l *LineWriter) Write(p []byte) (int, error) {
	g := acquireGate(l.out)
	defer g.release()
	err := g.pass(nil, func() error {
		batch := lineBatch{from: OutputLine{Time: time.Now()}}
		l.direct.feed(p, batch.add)
		return l.writeLines(batch.lines)
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// lineBatch collects the lines of one read, which share a source and a time.
type lineBatch struct {
	from  OutputLine
	lines []OutputLine
}

func (b *lineBatch) add(text []byte, continued bool) {
	line := b.from
	line.Text, line.Continued = string(text), continued
	b.lines = append(b.lines, line)
}

// writeLines sends one batch to the tails and then, in one write, to the
// writer. The caller holds the gate, so both see one order.
func (l *LineWriter) writeLines(lines []OutputLine) error {
	if len(lines) == 0 {
		return nil
	}
	if _, err := l.recent.Append(context.Background(), lines...); err != nil {
		return err
	}
	label := l.label(lines[0])
	size := 0
	for _, line := range lines {
		size += len(label) + len(line.Text) + 1
	}
	text := make([]byte, 0, size)
	for _, line := range lines {
		text = append(appendEscaped(append(text, label...), line.Text), '\n')
	}
	return writeAll(l.out, text)
}

func (l *LineWriter) label(line OutputLine) []byte {
	var label []byte
	if l.timeFormat != "" {
		label = append(line.Time.AppendFormat(label, l.timeFormat), ' ')
	}
	if line.Pool != "" {
		label = append(appendEscaped(label, line.Pool), '.')
		label = append(strconv.AppendInt(label, int64(line.Slot), 10), " | "...)
	}
	return label
}

func appendEscaped(to []byte, text string) []byte {
	const hex = "0123456789abcdef"
	plain := 0
	for i := range len(text) {
		c := text[i]
		if c >= ' ' && c != 0x7f || c == '\t' || startsColor(text[i:]) {
			continue
		}
		to = append(append(to, text[plain:i]...), '\\', 'x', hex[c>>4], hex[c&0xf])
		plain = i + 1
	}
	return append(to, text[plain:]...)
}

// startsColor recognizes ESC [ parameters m, which moves no cursor.
func startsColor(s string) bool {
	if len(s) < 3 || s[:2] != "\x1b[" {
		return false
	}
	for i := 2; i < len(s); i++ {
		if s[i] < '0' || s[i] > ';' {
			return s[i] == 'm'
		}
	}
	return false
}
