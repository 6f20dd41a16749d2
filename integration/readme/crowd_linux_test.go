package readme

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Outcomes of a request. Any other text describes a fault.
const (
	served      = "200 OK"
	badGateway  = "502 Bad Gateway"
	unavailable = "503 Service Unavailable"
)

// crowd is many clients, each with a connection and one request.
type crowd struct {
	t        *testing.T
	clients  []*client
	paused   sync.WaitGroup
	resume   func()
	outcomes chan string
}

type client struct {
	net.Conn
	number  int
	pause   func() // waits until the crowd resumes
	closing bool   // its answer had "Connection: close"
}

// gather connects n clients. Their windows and segments are as small as on a real
// network, since the buffers of a loopback connection would take in a whole answer.
func gather(t *testing.T, address string, n int) *crowd {
	t.Helper()
	resumed := make(chan struct{})
	c := &crowd{t: t, resume: sync.OnceFunc(func() { close(resumed) }), outcomes: make(chan string, n)}
	t.Cleanup(c.resume)
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			assert.NoError(t, syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 16<<10))
			assert.NoError(t, syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1400))
		})
	}}
	for i := range n {
		conn, err := dialer.Dial("tcp", address)
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
		c.clients = append(c.clients, &client{Conn: conn, number: i, pause: func() { <-resumed }})
	}
	return c
}

// send has each client make its request and leave. It returns when each has paused or left.
func (c *crowd) send(request func(*client) string) *crowd {
	c.begin(request)
	c.paused.Wait()
	return c
}

// begin is send without the wait.
func (c *crowd) begin(request func(*client) string) {
	c.paused.Add(len(c.clients))
	for _, one := range c.clients {
		arrive, wait := sync.OnceFunc(c.paused.Done), one.pause
		one.pause = func() { arrive(); wait() }
		go func() {
			defer arrive()
			defer one.Close()
			c.outcomes <- request(one)
		}()
	}
}

// next resumes the clients, and counts the outcomes of the next n to leave.
func (c *crowd) next(n int) map[string]int {
	c.resume()
	counts := map[string]int{}
	for range n {
		counts[<-c.outcomes]++
	}
	return counts
}

func (c *crowd) all() map[string]int { return c.next(len(c.clients)) }

// noise is a body that differs from that of every other client.
func (c *client) noise(length int64) io.Reader {
	return io.LimitReader(rand.New(rand.NewSource(int64(c.number))), length)
}

func checksum(r io.Reader) (string, error) {
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, r)
	return strconv.FormatUint(uint64(sum.Sum32()), 10), err
}

// outcome reads an answer, and has its body checked if it was served.
func (c *client) outcome(check func(body io.Reader) error) string {
	answer, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err == nil {
		defer answer.Body.Close()
		c.closing = answer.Close
		if answer.Status == served {
			err = check(answer.Body)
		}
	}
	if network := new(net.OpError); errors.As(err, &network) {
		return network.Err.Error() // without the port, so that like faults are counted together
	} else if err != nil {
		return err.Error()
	}
	return answer.Status
}

// ask leaves it to the read that follows to report a broken connection.
func (c *client) ask(path string) { fmt.Fprintf(c, "GET %s HTTP/1.1\r\nHost: test\r\n\r\n", path) }

func fetch(path string) func(*client) string {
	return func(c *client) string {
		c.ask(path)
		return c.outcome(func(body io.Reader) error { _, err := checksum(body); return err })
	}
}

// slowDownload pauses between the head of the answer and its body.
func slowDownload(length int64) func(*client) string {
	return func(c *client) string {
		c.ask(fmt.Sprintf("/noise/%d/%d", c.number, length))
		return c.outcome(func(body io.Reader) error {
			c.pause()
			got, err := checksum(body)
			if want, _ := checksum(c.noise(length)); err == nil && got != want {
				return errors.New("the client got another body")
			}
			return err
		})
	}
}

// slowUpload pauses before the last bytes of its body. It reads as it writes, since a
// refusal may come early.
func slowUpload(length int64, chunked bool) func(*client) string {
	return func(c *client) string {
		go func() {
			var to io.Writer = c
			framing, end := fmt.Sprint("Content-Length: ", length), ""
			if chunked {
				to, framing, end = httputil.NewChunkedWriter(c), "Transfer-Encoding: chunked", "0\r\n\r\n"
			}
			fmt.Fprintf(c, "POST /checksum HTTP/1.1\r\nHost: test\r\n%s\r\n\r\n", framing)
			body := c.noise(length)
			_, _ = io.CopyN(to, body, length-100)
			c.pause()
			_, _ = io.Copy(to, body)
			_, _ = io.WriteString(c, end)
		}()
		return c.outcome(func(body io.Reader) error {
			got, err := io.ReadAll(body)
			if want, _ := checksum(c.noise(length)); err == nil && string(got) != want {
				return errors.New("the child got another body")
			}
			return err
		})
	}
}
