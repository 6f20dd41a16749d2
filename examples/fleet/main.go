// Fleet takes four HTTP worker processes on one socket through a crash loop, a
// rolling update, a broken release, one that crashes later, and a shutdown, and
// tells what happens.
//
//	go run ./examples/fleet
//
// It needs no set-up and takes about 20 seconds. It exits with status 1 if even
// one request fails, or a process is left over. To see requests fail, add
// -drain=false: a worker then exits at once when it is asked to stop.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc"
)

const workers = 4

func main() {
	log.SetFlags(0)
	log.SetPrefix("fleet: ")
	drain := flag.Bool("drain", true, "workers finish their requests before they stop")
	version := flag.String("worker", "", "be a worker of this `version` (the fleet starts these itself)")
	flag.Parse()

	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case *version != "":
		err = work(*version, *drain)
	default:
		err = run(*drain)
	}
	if err != nil {
		log.Fatal(err)
	}
}

type fleet struct {
	program  string
	drain    bool
	listener net.Listener
	sabotage atomic.Int32 // how many of the next starts are to fail

	swarm    *swarm.Swarm
	narrator *narrator
	total    tally
}

func run(drain bool) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	f := &fleet{drain: drain}
	if f.program, err = os.Executable(); err != nil {
		return err
	}
	// The host owns the socket, so connections queue there whichever workers come and go.
	if f.listener, err = proc.Listen("tcp", "127.0.0.1:0"); err != nil {
		return err
	}
	defer f.listener.Close()
	quiet := swarm.Options{Logger: slog.New(slog.DiscardHandler)} // the narrator speaks instead
	if f.swarm, err = swarm.New(quiet, f.release("v1")); err != nil {
		return err
	}
	f.narrator = &narrator{swarm: f.swarm, began: time.Now()}

	// An interrupt ends the acts, and so the load, before any worker is stopped.
	result := make(chan error, 1)
	go func() { result <- f.swarm.Run(context.Background()) }()
	for _, act := range []func(context.Context) error{f.start, f.crashLoop, f.update, f.brokenRelease, f.fragileRelease} {
		if err = act(ctx); err != nil {
			break
		}
	}
	if ctx.Err() != nil {
		fmt.Println("\nInterrupted.")
		err = nil
	}

	fmt.Println("\n6. Shut down.")
	f.swarm.Shutdown()
	err = errors.Join(err, f.narrator.until(context.Background(), swarm.KindShutDown), <-result)
	return errors.Join(err, verdict(f.total, f.narrator.pids))
}

// release describes the pool at one version.
func (f *fleet) release(version string) swarm.Pool {
	return swarm.Pool{
		Name:    "web",
		Slots:   workers,
		Version: version,
		Backoff: swarm.BackoffOptions{Base: 250 * time.Millisecond},
		Runner: proc.Command{
			Path:      f.program,
			Args:      []string{"-worker", version, fmt.Sprint("-drain=", f.drain)},
			Listeners: []net.Listener{f.listener},
			Ready:     proc.Notify(),
			Prepare: func(_ context.Context, s *proc.Start) error {
				if f.sabotage.Add(-1) >= 0 {
					s.Env = append(s.Env, crashVariable+"=1")
				}
				return nil
			},
		},
	}
}

func (f *fleet) start(ctx context.Context) error {
	fmt.Printf("1. Start %d worker processes that share http://%s.\n", workers, f.listener.Addr())
	for range workers {
		if err := f.narrator.until(ctx, swarm.KindReady); err != nil {
			return err
		}
	}
	return nil
}

func (f *fleet) crashLoop(ctx context.Context) error {
	fmt.Println("\n2. Kill a worker, and make its next 3 starts fail. Each delay doubles, while the others serve.")
	f.sabotage.Store(3)
	victim, err := os.FindProcess(f.narrator.pids[0])
	if err != nil {
		return err
	}
	if err := victim.Kill(); err != nil {
		return err
	}
	// Nothing can save the requests that a killed process holds, so the load comes after.
	if err := f.narrator.until(ctx, swarm.KindCrashed); err != nil {
		return err
	}
	return f.underLoad(func() error { return f.narrator.until(ctx, swarm.KindReady) })
}

func (f *fleet) update(ctx context.Context) error {
	fmt.Println("\n3. Update to v2 under load. A worker stops only after its replacement has proved ready.")
	return f.underLoad(func() error { return f.rollOut(ctx, "v2") })
}

func (f *fleet) brokenRelease(ctx context.Context) error {
	fmt.Printf("\n4. Update to %s, which is broken. It is refused, and v2 serves throughout.\n", brokenVersion)
	return f.underLoad(func() error { return expectRollback("Update", f.rollOut(ctx, brokenVersion)) })
}

func (f *fleet) fragileRelease(ctx context.Context) error {
	fmt.Printf("\n5. Update to %s, which rolls out well, but crashes on %s. It is rolled back by itself.\n", fragileVersion, fatalPath)
	if err := f.underLoad(func() error { return f.rollOut(ctx, fragileVersion) }); err != nil {
		return err
	}
	probation := f.swarm.Verdict("web")
	select {
	case <-time.After(2 * time.Second):
	case <-ctx.Done():
	}
	fmt.Printf("   Update has returned nil. Now someone asks for %s, again and again.\n", fatalPath)
	stop := keepAsking("http://" + f.listener.Addr().String() + fatalPath)
	err := f.narrator.until(ctx, swarm.KindProbationFailed, swarm.KindProbationPassed, swarm.KindUnproved)
	stop()
	if err != nil {
		return err
	}
	if f.swarm.Summary().Pools[0].Version == fragileVersion {
		return errors.New("the fragile release was kept")
	}
	return f.underLoad(func() error {
		if err := f.narrator.until(ctx, swarm.KindRolledBack, swarm.KindRollbackFailed); err != nil {
			return err
		}
		return expectRollback("Verdict", probation.Wait(ctx))
	})
}

func expectRollback(call string, err error) error {
	if failure, ok := errors.AsType[*swarm.RolloutError](err); ok && failure.RolledBack {
		fmt.Printf("   %s returned: %v\n", call, failure)
		return nil
	}
	return errors.Join(errors.New("the bad release was not rolled back"), err)
}

func (f *fleet) rollOut(ctx context.Context, version string) error {
	op := f.swarm.Update(f.release(version))
	if err := f.narrator.until(ctx, swarm.KindRolloutDone, swarm.KindRolledBack, swarm.KindRollbackFailed); err != nil {
		return err
	}
	return op.Wait(ctx)
}

// underLoad sends requests for as long as act runs.
func (f *fleet) underLoad(act func() error) error {
	stop := startLoad("http://" + f.listener.Addr().String())
	err := act()
	counts := stop()
	fmt.Printf("   %v\n", counts)
	f.total.add(counts)
	return err
}

// verdict prints the totals, and fails if a request did or a process still exists.
func verdict(total tally, pids []int) error {
	var errs []error
	for _, pid := range pids {
		if p, err := os.FindProcess(pid); err == nil && p.Signal(syscall.Signal(0)) == nil {
			errs = append(errs, fmt.Errorf("process %d is left over", pid))
		}
	}
	fmt.Printf("\nIn all: %d requests, %d failed. %d processes started, %d left over.\n",
		total.requests, total.failed, len(pids), len(errs))
	if total.failed > 0 {
		errs = append(errs, fmt.Errorf("%d requests failed, such as: %w", total.failed, total.failure))
	}
	return errors.Join(errs...)
}
