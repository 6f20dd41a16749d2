//go:build unix

package journal

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm/sqlstore"
)

func TestSQLiteWithoutAFileNeedsOneConnection(t *testing.T) {
	for _, dsn := range []string{":memory:", "", "file::memory:?cache=shared"} {
		d := database{sqlstore.SQLite, dsn}
		db := d.connect(t)
		_, err := sqlstore.Open[int](t.Context(), db, d.options())
		assert.ErrorContains(t, err, "SetMaxOpenConns(1)")

		db.SetMaxOpenConns(1)
		store := openWith[int](t, db, d.options())
		add(t, store, 1)
		// The log would go with the connection, if a cancelled call broke that.
		for wait := range 100 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(wait)*10*time.Microsecond)
			_, _ = store.Append(ctx, span(2, 20)...)
			cancel()
		}
		add(t, store, 2)
		assert.Equal(t, 1, kept(t, store)[0])
	}
}

func TestSQLiteCommitsDurablyOnAWeakConnection(t *testing.T) {
	d := newSQLite(t).with("_pragma=synchronous(OFF)&_pragma=journal_mode(OFF)")
	db := d.connect(t)
	db.SetMaxOpenConns(1)
	store := openWith[int](t, db, d.options())
	execute(t, db, `
		CREATE TABLE seen (settings);
		CREATE TRIGGER spy AFTER INSERT ON swarm_entries BEGIN
			INSERT INTO seen SELECT synchronous || ' ' || journal_mode FROM pragma_synchronous, pragma_journal_mode;
		END`)
	db.SetMaxIdleConns(0) // the append gets a new connection
	db.SetMaxIdleConns(1)
	add(t, store, 1)
	assert.Equal(t, "2 wal", scalar[string](t, db, `SELECT settings FROM seen`))
	assert.Zero(t, scalar[int](t, db, `PRAGMA synchronous`), "the host gets its own setting back")
}

func TestSQLiteFailedAppendLeavesNoHole(t *testing.T) {
	d := newSQLite(t)
	db := d.connect(t)
	db.SetMaxOpenConns(1)
	store := openWith[int](t, db, d.options())
	execute(t, db, `PRAGMA max_page_count = 20`)
	_, err := store.Append(t.Context(), span(1, 10_000)...)
	require.ErrorContains(t, err, "full")
	assert.EqualValues(t, 1, add(t, store, 7))
	assert.Equal(t, []int{7}, kept(t, store))
}
