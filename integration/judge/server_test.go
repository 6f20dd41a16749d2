package judge

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// The test binary becomes a server if manner is set in its environment.
const (
	mannerVar = "JUDGE_TEST_MANNER"
	outageVar = "JUDGE_TEST_OUTAGE" // names a file; the server answers 500 while that exists
)

// manner is how a server treats requests. Its probe, /up, always succeeds.
type manner string

const (
	good       manner = "good"
	failsAll   manner = "fails all"
	failsSome  manner = "fails 40%"
	hangs      manner = "hangs"
	warmsUp    manner = "warms up" // it answers 503 for 700 ms after its first probe
	streamsAll manner = "streams"  // it begins each answer at once, and ends it after 7 s
)

// serve also takes orders: after /break it answers 500, and after /close it has no listener and lives on.
func serve(m manner) {
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Getenv("PORT"))
	if err != nil {
		panic(err)
	}
	var (
		server  http.Server
		broken  atomic.Bool
		readyAt = sync.OnceValue(time.Now)
	)
	http.HandleFunc("/up", func(http.ResponseWriter, *http.Request) { readyAt() })
	http.HandleFunc("/break", func(w http.ResponseWriter, _ *http.Request) {
		broken.Store(true)
		fmt.Fprint(w, os.Getpid())
	})
	http.HandleFunc("/close", func(w http.ResponseWriter, _ *http.Request) {
		listener.Close()
		server.SetKeepAlivesEnabled(false)
		fmt.Fprint(w, os.Getpid())
	})
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		switch _, err := os.Stat(os.Getenv(outageVar)); {
		case err == nil, broken.Load(), m == failsAll, m == failsSome && rand.IntN(100) < 40:
			w.WriteHeader(http.StatusInternalServerError)
		case m == warmsUp && time.Since(readyAt()) < 700*time.Millisecond:
			w.WriteHeader(http.StatusServiceUnavailable)
		case m == hangs:
			<-r.Context().Done()
		case m == streamsAll:
			w.(http.Flusher).Flush()
			time.Sleep(7 * time.Second)
		}
		fmt.Fprint(w, os.Getpid())
	})
	if err := server.Serve(listener); !errors.Is(err, net.ErrClosed) {
		panic(err)
	}
	time.Sleep(2 * patience)
}
