package proc

import (
	"bytes"
	"unicode/utf8"
)

// maxLine bounds the memory that an unfinished line holds.
const maxLine = 16 << 10

// splitter cuts a stream into lines, the same way however it is chunked. LF and
// CRLF end a line, and so does a CR after text, which is how a progress bar
// redraws. A line longer than maxLine comes in parts.
type splitter struct {
	pending []byte // the unfinished line, at most maxLine bytes; nil between lines
	afterCR bool   // a CR ended the last line, so an LF now ends no other
}

// emitFunc receives a line without its ending, valid only during the call.
// continued means that the line goes on in the next call.
type emitFunc func(line []byte, continued bool)

func (s *splitter) feed(p []byte, emit emitFunc) {
	for len(p) > 0 {
		end := bytes.IndexAny(p, "\r\n")
		if end < 0 {
			s.pending = bytes.Clone(s.cut(p, emit))
			s.afterCR = false
			return
		}
		line := s.cut(p[:end], emit)
		s.pending = nil
		if len(line) > 0 || p[end] == '\n' && !s.afterCR {
			emit(line, false)
		}
		s.afterCR = p[end] == '\r' && (len(line) > 0 || s.afterCR)
		p = p[end+1:]
	}
}

// cut joins text to the unfinished line, emits parts while that is too long,
// and returns the rest.
func (s *splitter) cut(text []byte, emit emitFunc) []byte {
	if s.pending != nil {
		text = append(s.pending, text...)
	}
	for len(text) > maxLine {
		n := maxLine
		for back := range utf8.UTFMax {
			if utf8.RuneStart(text[maxLine-back]) {
				n -= back
				break
			}
		}
		emit(text[:n], true)
		text = text[n:]
	}
	return text
}

// flush emits a last line that has no ending.
func (s *splitter) flush(emit emitFunc) {
	if s.pending != nil {
		emit(s.pending, false)
	}
	*s = splitter{}
}
