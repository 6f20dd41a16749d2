package swarmhttp_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/swarmhttp"
)

func probe(s *swarm.Swarm, query string) string {
	synctest.Wait()
	w := ask(swarmhttp.Handler(s), http.MethodGet, "/readyz"+query)
	return fmt.Sprint(w.Code, " ", w.Body)
}

// slow takes a second to start and a second to stop.
var slow = swarm.RunnerFunc(func(ctx context.Context, c *swarm.Child) error {
	time.Sleep(time.Second)
	c.Ready()
	<-ctx.Done()
	time.Sleep(time.Second)
	return nil
})

// firstEnds is steady in every slot but the first.
func firstEnds(err error) swarm.Runner {
	return swarm.RunnerFunc(func(ctx context.Context, c *swarm.Child) error {
		if c.Slot() == 0 {
			return err
		}
		return steady.Run(ctx, c)
	})
}

func TestReadinessSaysWhoAndWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := firstEnds(errors.New("no\r\ndisk"))
		s := run(t, nil,
			swarm.Pool{Name: "web", Runner: steady},
			swarm.Pool{Name: "a,b", Runner: broken},
			swarm.Pool{Name: "half", Slots: 2, Runner: broken})
		down := `pool "a,b": 0 of 1 slots ready; slot 0 is in backoff; last exit: no disk` + "\n"
		degraded := `pool "half" is degraded: 1 of 2 slots ready; slot 0 is in backoff; last exit: no disk` + "\n"
		for query, want := range map[string]string{
			"":                    "503 not ready\n" + down + degraded,
			"?pool=web":           "200 ready\n",
			"?pool=web&pool=half": "200 ready\n" + degraded,
			"?pool=web&pool=a,b":  "503 not ready\n" + down,
			"?pool=Web":           "503 not ready\npool \"Web\": unknown pool\n",
			"?pool=":              "503 not ready\npool \"\": unknown pool\n",
			"?Pool=web":           "400 swarm: write the parameter \"Pool\" as \"pool\"\n",
			"?pool=%zz":           "400 swarm: reading the query: invalid URL escape \"%zz\"\n",
		} {
			assert.Equal(t, want, probe(s, query), query)
		}
	})
}

func TestReadinessHoldsThroughChanges(t *testing.T) {
	for name, change := range map[string]func(*swarm.Swarm) *swarm.Op{
		"rolling restart": func(s *swarm.Swarm) *swarm.Op { return s.Restart("one") },
		"stop first":      func(s *swarm.Swarm) *swarm.Op { return s.Restart("two") },
		"scale up":        func(s *swarm.Swarm) *swarm.Op { return s.Scale("one", 5) },
		"scale to none":   func(s *swarm.Swarm) *swarm.Op { return s.Scale("one", 0) },
		"removal":         func(s *swarm.Swarm) *swarm.Op { return s.Remove("two") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := run(t, nil, swarm.Pool{Name: "one", Runner: slow}, swarm.Pool{Name: "two", Slots: 2, StopFirst: true, Runner: slow})
				assert.Contains(t, probe(s, ""), "503 not ready")
				require.NoError(t, s.WaitReady(t.Context()))
				op := change(s)
				for range 100 {
					require.Contains(t, probe(s, ""), "200 ready")
					time.Sleep(100 * time.Millisecond)
				}
				require.NoError(t, op.Wait(t.Context()))
			})
		})
	}
}

func TestTaskIsNotReadyUntilItHasSucceeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := run(t, nil,
			swarm.Pool{Name: "running", Policy: swarm.Never, Runner: steady},
			swarm.Pool{Name: "half", Policy: swarm.Never, Slots: 2, Runner: firstEnds(nil)},
			swarm.Pool{Name: "done", Policy: swarm.Never, Runner: firstEnds(nil)})
		assert.Contains(t, probe(s, "?pool=running"), "503 not ready")
		assert.Contains(t, probe(s, "?pool=half"), "503 not ready")
		assert.Equal(t, "200 ready\n", probe(s, "?pool=done"))
	})
}

func TestReadinessEndsAsStoppingBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := run(t, nil, swarm.Pool{Name: "one", Runner: slow}, swarm.Pool{Name: "two", Runner: slow})
		require.NoError(t, s.WaitReady(t.Context()))
		s.Remove("two")
		assert.Equal(t, "503 not ready\npool \"two\": it is being removed\n", probe(s, "?pool=two"))
		s.Shutdown()
		for _, query := range []string{"", "?pool=one"} {
			assert.Equal(t, "503 not ready\nthe swarm is shutting down\n", probe(s, query))
		}
	})
}
