//go:build linux

package programs

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

// The application tells what it was given. Like Django, it reads as much of a body as
// Content-Length says.
const tellingApplication = `
def app(environ, start_response):
    if environ["PATH_INFO"] == "/large":
        body = b"0123456789" * 2_000_000
    elif environ["REQUEST_METHOD"] == "POST":
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    else:
        body = "script={SCRIPT_NAME} path={PATH_INFO} user={0}".format(environ.get("HTTP_X_USER", ""), **environ).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
`

// rawClient is a connection on which a test decides when each byte is sent and read.
type rawClient struct {
	t      *testing.T
	conn   net.Conn
	reader *bufio.Reader
}

func dialRaw(t *testing.T, address string) rawClient {
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return rawClient{t, conn, bufio.NewReader(conn)}
}

func (c rawClient) send(text string) {
	c.t.Helper()
	_, err := io.WriteString(c.conn, text)
	require.NoError(c.t, err)
}

// receive requires an answer with the status, and returns its body.
func (c rawClient) receive(status int) string {
	c.t.Helper()
	response, err := http.ReadResponse(c.reader, nil)
	require.NoError(c.t, err)
	defer response.Body.Close()
	require.Equal(c.t, status, response.StatusCode)
	body, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	return string(body)
}

// gunicorn's default worker takes one request at a time, and relies on a proxy to shield it.
func TestGunicornsDefaultWorkerBehindTheProxy(t *testing.T) {
	t.Parallel()
	address := proxyFor(t, run(t, swarm.Pool{Name: "web", Runner: gunicornOnAPort(t, tellingApplication)})).Listener.Addr().String()

	t.Run("a slow uploader holds up no one", func(t *testing.T) {
		half := strings.Repeat("0123456789", 50_000)
		slow := dialRaw(t, address)
		slow.send(fmt.Sprintf("POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", 2*len(half)))
		slow.receive(http.StatusContinue) // the proxy has begun to read
		slow.send(half)
		assert.Equal(t, "script= path=/other user=", answer(t, address+"/other"))
		slow.send(half)
		assert.True(t, slow.receive(http.StatusOK) == half+half, "the body is whole")
	})

	t.Run("a slow reader holds up no one", func(t *testing.T) {
		slow := dialRaw(t, address)
		slow.send("GET /large HTTP/1.1\r\nHost: a\r\n\r\n")
		_, err := slow.reader.Peek(1) // the worker has begun to write
		require.NoError(t, err)
		assert.Equal(t, "script= path=/other user=", answer(t, address+"/other"))
		assert.True(t, slow.receive(http.StatusOK) == strings.Repeat("0123456789", 2_000_000), "the body is whole")
	})

	t.Run("a chunked body arrives whole", func(t *testing.T) {
		c := dialRaw(t, address)
		c.send("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n4\r\none \r\n3\r\ntwo\r\n0\r\n\r\n")
		assert.Equal(t, "one two", c.receive(http.StatusOK))
	})

	t.Run("names with an underscore do not arrive", func(t *testing.T) {
		c := dialRaw(t, address)
		c.send("GET /pub/admin/ HTTP/1.1\r\nHost: a\r\nSCRIPT_NAME: /pub\r\nX-User: guest\r\nX_User: admin\r\n\r\n")
		assert.Equal(t, "script= path=/pub/admin/ user=guest", c.receive(http.StatusOK))
	})
}

// A worker that has served its number of requests closes the connections that the proxy keeps.
func TestGunicornLosesNoGETAsItRecyclesItsWorker(t *testing.T) {
	t.Parallel()
	cmd, _ := plainServer(t, "gunicorn with threads")
	cmd.Args = append([]string{"--max-requests", "200"}, cmd.Args...)
	front := proxyFor(t, run(t, swarm.Pool{Name: "web", Runner: cmd}))
	transport := &http.Transport{MaxIdleConnsPerHost: 8}
	defer transport.CloseIdleConnections()
	sendEach(8, 400, func(path string) error { return sendOnce(transport, front.URL, path) }).requireNoneLost(t)
}
