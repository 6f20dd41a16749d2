package swarm

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// spyStore calls spy before each append.
type spyStore struct {
	Store[Event]
	spy func()
}

func (s spyStore) Append(ctx context.Context, events ...Event) (uint64, error) {
	s.spy()
	return s.Store.Append(ctx, events...)
}

func TestOpEndsOnlyOnceItsEventsCanBeRead(t *testing.T) {
	s, err := New(Options{Logger: slog.New(slog.DiscardHandler)},
		Pool{Name: "web", Runner: Func(func(ctx context.Context) error { <-ctx.Done(); return nil })})
	require.NoError(t, err)
	op, appends := s.Pause("web"), 0
	s.journal.store = spyStore{s.journal.store, func() {
		appends++
		select {
		case <-op.Done():
			t.Error("the Op ended before its events were in the journal")
		default:
		}
	}}
	s.Tick()
	<-op.Done()
	assert.Equal(t, 1, appends)
}
