package swarmhttp

import (
	"io"
	"net/http"
	"time"
)

// stream is a response that lasts as long as its client keeps reading.
type stream struct {
	w       io.Writer
	control *http.ResponseController
}

// relay sends frames until they end, the client fails, or the server shuts down.
func (s stream) relay(frames <-chan string, shutdown <-chan struct{}) {
	defer s.limit() // the server still has the response's end to write
	idle := time.NewTicker(keepAlive)
	defer idle.Stop()
	var cutOff <-chan time.Time
	for err := error(nil); err == nil; {
		select {
		case frame, ok := <-frames:
			if !ok {
				return
			}
			err = s.send(frame, len(frames) == 0)
		case <-idle.C:
			err = s.send(":\n\n", true)
		case <-shutdown:
			shutdown, cutOff = nil, time.After(grace)
		case <-cutOff:
			return
		}
	}
}

// send has a deadline only while it writes: over HTTP/2, one that passes ends
// an idle stream too.
func (s stream) send(text string, flush bool) error {
	s.limit()
	defer func() { _ = s.control.SetWriteDeadline(time.Time{}) }()
	if text != "" {
		if _, err := io.WriteString(s.w, text); err != nil {
			return err
		}
	}
	if flush {
		return s.control.Flush()
	}
	return nil
}

// limit replaces the server's WriteTimeout. Where a middleware hides the
// connection that timeout stays, and the client resumes after each.
func (s stream) limit() { _ = s.control.SetWriteDeadline(time.Now().Add(stallTimeout)) }
