package main

import (
	"encoding/json"
	"log"
	"net"
	"runtime/pprof"
	"strings"
	"sync/atomic"
)

// This file is added to a program to let a test look inside it. It connects to the
// socket "probe", and answers each command with the stacks of its goroutines. After
// the command "spin" and until "rest", a goroutine that wakes waits about 100 ms for a
// processor, if there is only one.
func init() {
	conn, err := net.Dial("unix", "probe")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		var spinning atomic.Bool
		var command string
		for commands := json.NewDecoder(conn); commands.Decode(&command) == nil; {
			switch command {
			case "spin":
				spinning.Store(true)
				for range 10 { // each runs for 10 ms at a time
					go func() {
						for spinning.Load() {
						}
					}()
				}
			case "rest":
				spinning.Store(false)
			}
			var stacks strings.Builder
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
			_ = json.NewEncoder(conn).Encode(stacks.String())
		}
	}()
}
