package swarmproxy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/swarm/swarm/swarmproxy/internal/spool"
	"github.com/swarm/swarm/swarmproxy/internal/upstream"
)

// upload is the body of a request. Its methods may be called on nil, for a request that has none.
type upload struct {
	spool  *spool.Spool
	source io.Reader
	closer io.Closer // of a body that Rewrite has set
	length int64     // -1 while it is not known
	stage  uploadStage
	pumped chan struct{} // is closed when a stream's goroutine has ended

	// reading is held during each Read of a stream from http.MaxBytesReader, and is otherwise nil.
	// At its limit that reader edits the header of an HTTP/1 answer. Two goroutines in one map would
	// end the host.
	reading *sync.Mutex
}

type uploadStage uint8

const (
	unread uploadStage = iota
	loaded
	streamed
)

var limitedBody = reflect.TypeOf(http.MaxBytesReader(nil, nil, 0))

func (x *exchange) newUpload(r *http.Request) *upload {
	u := &upload{spool: x.store.New(spool.Vital, maxUnknownBody), source: r.Body, length: max(r.ContentLength, -1)}
	if r != x.in {
		u.closer = r.Body
	}
	return u
}

// receive reads the body, or begins to stream it. That may have to wait until the child's protocol is known.
func (x *exchange) receive() error {
	u := x.upload
	switch {
	case u == nil || u.stage != unread:
		return nil
	case x.options.StreamBodies || x.kind == grpc || u.length > maxKnownBody || u.length < 0 && x.protocol == HTTP2:
		x.stream(0)
		return nil
	case u.length < 0 && x.protocol == Auto:
		return nil
	}
	n, err := u.spool.Load(u.source)
	switch {
	case err == nil:
		u.stage, u.length = loaded, n
		return nil
	case errors.Is(err, spool.ErrTooLarge):
		return statusError{http.StatusRequestEntityTooLarge, fmt.Errorf("a body of unknown length is over %d bytes", maxUnknownBody)}
	case !errors.Is(err, spool.ErrNoRoom):
		return clientsFault(err)
	case u.length < 0: // an HTTP/1 child may take a stream for an empty body
		return unavailable(err)
	}
	x.log.noRoom(err)
	x.stream(n)
	return nil
}

// stream reads the rest of the body on a goroutine of its own, a little ahead of the child.
func (x *exchange) stream(read int64) {
	u := x.upload
	u.stage, u.pumped = streamed, make(chan struct{})
	u.spool.Relax(maxStreamed)
	if x.in.ProtoMajor == 1 {
		_ = http.NewResponseController(x.w).EnableFullDuplex() // a child may answer early; HTTP/2 always is
		if reflect.TypeOf(x.in.Body) == limitedBody {
			u.reading = new(sync.Mutex)
		}
	}
	source := &streamSource{u, read}
	go func() {
		defer close(u.pumped)
		_ = u.spool.Pump(source, nil) // the reader gets the error
	}()
}

// streamSource holds a stream to the length that the child is told.
type streamSource struct {
	*upload
	read int64
}

func (s *streamSource) Read(p []byte) (n int, err error) {
	s.pause()
	defer s.resume()
	defer func() {
		if v := recover(); v != nil { // of the host's own reader, on a goroutine that no server guards
			n, err = 0, fmt.Errorf("panic: %v", v)
		}
	}()
	n, err = s.source.Read(p)
	s.read += int64(n)
	if s.length >= 0 && (s.read > s.length || s.read < s.length && errors.Is(err, io.EOF)) {
		return 0, fmt.Errorf("it does not have the announced length of %d bytes", s.length)
	}
	return n, err
}

func clientsFault(err error) error {
	status := http.StatusBadRequest
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		status = http.StatusRequestEntityTooLarge
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		status = http.StatusRequestTimeout
	}
	return statusError{status, fmt.Errorf("reading the request's body: %w", err)}
}

// attach gives the request the body, from its start.
func (u *upload) attach(r *upstream.Request) {
	if u != nil {
		r.Body, r.Length, r.Small = u.spool.Open(), u.length, u.stage == loaded && u.length <= spool.SmallSize
	}
}

func (u *upload) repeatable() bool { return u == nil || u.spool.Whole() }

// answered frees what the child has been sent.
func (u *upload) answered() {
	if u != nil {
		u.spool.Forget()
	}
}

// arrived reports whether the body has been read from the client to its end.
func (u *upload) arrived() bool { return u != nil && errors.Is(u.spool.Err(), io.EOF) }

// broken returns an error if the client has broken off a stream, or passed its limit.
func (u *upload) broken() error {
	if u == nil || u.stage != streamed {
		return nil
	}
	if err := u.spool.Err(); err != nil && !errors.Is(err, io.EOF) {
		return clientsFault(err)
	}
	return nil
}

// pause and resume go around each use of the answer's header.
func (u *upload) pause() {
	if u != nil && u.reading != nil {
		u.reading.Lock()
	}
}

func (u *upload) resume() {
	if u != nil && u.reading != nil {
		u.reading.Unlock()
	}
}

// interrupt ends a Read that waits for an HTTP/1 client. After a panic the server gives the
// connection's buffer to another without waiting for that.
func (u *upload) interrupt(w http.ResponseWriter) {
	if u == nil || u.stage != streamed {
		return
	}
	u.spool.Close()
	if http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0)) == nil {
		select {
		case <-u.pumped:
		case <-time.After(time.Second): // it waits for something else
		}
	}
}

func (u *upload) close() {
	if u == nil {
		return
	}
	if u.spool.Close(); u.closer != nil {
		u.closer.Close()
	}
}
