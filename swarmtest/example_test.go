package swarmtest_test

import (
	"fmt"
	"log"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmtest"
)

func ExampleClock() {
	clock := swarmtest.NewClock()
	b, err := swarm.NewBackoff[string](swarm.BackoffOptions{Base: time.Hour, Clock: clock})
	if err != nil {
		log.Fatal(err)
	}
	b.Fail("db", 0)
	fmt.Println(b.Ready("db"))
	clock.Advance(time.Hour)
	fmt.Println(b.Ready("db"))
	// Output:
	// false
	// true
}
