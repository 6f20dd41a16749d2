// Command server stands in for "python3 -m http.server", where a test needs more
// than files. Its last argument is its port.
package main

import (
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"math/rand"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"
)

func main() {
	var connections, uploads atomic.Int64
	page, err := os.ReadFile("index.html")
	if err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) })
	http.HandleFunc("GET /connections", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, connections.Load()) })
	http.HandleFunc("GET /uploads", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, uploads.Load()) })
	http.HandleFunc("GET /abort", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	http.HandleFunc("GET /noise/{seed}/{length}", func(w http.ResponseWriter, r *http.Request) {
		seed, _ := strconv.ParseInt(r.PathValue("seed"), 10, 64)
		length, _ := strconv.ParseInt(r.PathValue("length"), 10, 64)
		_, _ = io.CopyN(w, rand.New(rand.NewSource(seed)), length)
	})
	http.HandleFunc("POST /checksum", func(w http.ResponseWriter, r *http.Request) {
		uploads.Add(1)
		sum := crc32.NewIEEE()
		_, _ = io.Copy(sum, r.Body) // the sum shows a body that was cut short
		fmt.Fprint(w, sum.Sum32())
	})
	server := http.Server{Addr: "127.0.0.1:" + os.Args[len(os.Args)-1], ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}}
	log.Fatal(server.ListenAndServe())
}
