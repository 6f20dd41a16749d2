// Command exechost keeps copies of a program running with the loop that a user
// would write by hand. Usage: exechost COUNT PROGRAM
package main

import (
	"context"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
)

func main() {
	count, err := strconv.Atoi(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var children sync.WaitGroup
	for range count {
		children.Go(func() {
			for ctx.Err() == nil {
				cmd := exec.CommandContext(ctx, os.Args[2])
				cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
				_ = cmd.Run() // any exit leads to a restart
			}
		})
	}
	children.Wait()
}
