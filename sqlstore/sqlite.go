package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
)

type sqlite struct{}

func (sqlite) now() string {
	return `CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)`
}

// contended goes by the text of SQLITE_BUSY, which is all that drivers share.
func (sqlite) contended(err error) bool {
	return strings.Contains(err.Error(), "database is locked")
}

func (sqlite) hasTables(ctx context.Context, db *sql.DB) (found bool, err error) {
	var file string
	err = db.QueryRowContext(ctx, `
		SELECT file, EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'swarm_format')
		FROM pragma_database_list WHERE name = 'main'`).Scan(&file, &found)
	if err == nil && file == "" && db.Stats().MaxOpenConnections != 1 {
		return false, errors.New("a database without a file is private to each connection: use a file, or call SetMaxOpenConns(1)")
	}
	return found, err
}

func (s sqlite) createTables(ctx context.Context, db *sql.DB) error {
	_, err := s.exec(ctx, db, schema("BLOB"))
	return err
}

func (s sqlite) insert(ctx context.Context, db *sql.DB, partition string, stamp sql.NullInt64, values [][]byte) (head int64, err error) {
	err = s.transact(ctx, db, func(tx *sql.Tx) error {
		var appended int64
		err := tx.QueryRowContext(ctx, `
			INSERT INTO swarm_partitions (name, head) VALUES ($1, $2)
			ON CONFLICT (name) DO UPDATE SET head = head + excluded.head
			RETURNING head, coalesce($3, `+s.now()+`)`, partition, len(values), stamp).Scan(&head, &appended)
		if err != nil {
			return err
		}
		row, err := tx.PrepareContext(ctx, `INSERT INTO swarm_entries (partition_name, seq, appended_ms, value) VALUES (?, ?, ?, ?)`)
		if err != nil {
			return err
		}
		defer row.Close()
		// Drivers start a goroutine for each statement that can be cancelled,
		// which costs more than the row.
		uncancelled := context.WithoutCancel(ctx)
		first := head - int64(len(values)) + 1
		for i, value := range values {
			if _, err := row.ExecContext(uncancelled, partition, first+int64(i), appended, value); err != nil {
				return err
			}
			if err := ctx.Err(); err != nil {
				return err
			}
		}
		return nil
	})
	return head, err
}

func (s sqlite) exec(ctx context.Context, db *sql.DB, statement string, args ...any) (changed int64, err error) {
	err = s.transact(ctx, db, func(tx *sql.Tx) error {
		result, err := tx.ExecContext(ctx, statement, args...)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

// transact runs body in a transaction that is on disk once it returns nil. The
// settings are made each time, because the pool may hand out any connection.
func (sqlite) transact(ctx context.Context, db *sql.DB, body func(*sql.Tx) error) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	// The connection must be put back in order, whatever becomes of ctx.
	uncancelled := context.WithoutCancel(ctx)

	// With a write-ahead log, readers and the writer do not lock each other out.
	if _, err := conn.ExecContext(ctx, `PRAGMA journal_mode = WAL`); err != nil {
		return err
	}
	const full = 2
	var synchronous int
	if err := conn.QueryRowContext(ctx, `PRAGMA synchronous`).Scan(&synchronous); err != nil {
		return err
	}
	if synchronous < full {
		//nolint:errcheck // a failure leaves the host the safer setting, and does not undo the commit
		defer conn.ExecContext(uncancelled, fmt.Sprintf(`PRAGMA synchronous = %d`, synchronous))
		if _, err := conn.ExecContext(ctx, `PRAGMA synchronous = FULL`); err != nil {
			return err
		}
	}

	tx, err := conn.BeginTx(uncancelled, nil)
	if err != nil {
		return err
	}
	if err := body(tx); err != nil {
		_ = tx.Rollback() // SQLite has rolled back by itself after some errors
		return err
	}
	return tx.Commit()
}
