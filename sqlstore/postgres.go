package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
)

// Every write to PostgreSQL is one statement that commits by itself. No lock is
// held across a round trip, so a node that freezes or is cut off blocks no other.
type postgres struct{}

const postgresNow = `(extract(epoch FROM statement_timestamp()) * 1000)::bigint`

// postgresInsert takes the values as one string of bytes and an array of their
// lengths. Every driver can send those, and one statement serves any count.
//
// The lock on the counter row lasts until the commit is visible, which keeps
// commits in the order of their sequences. synchronous_commit is raised for
// this transaction alone, and never lowered.
const postgresInsert = `
	WITH counter AS (
		INSERT INTO swarm_partitions AS p (name, head) VALUES ($1::text, $2::bigint)
		ON CONFLICT (name) DO UPDATE SET head = p.head + excluded.head
		RETURNING head
	), entries AS (
		INSERT INTO swarm_entries (partition_name, seq, appended_ms, value)
		SELECT $1, head - $2 + n, coalesce($3::bigint, (SELECT ` + postgresNow + `)),
		       substr($4::bytea, (sum(size) OVER (ORDER BY n ROWS UNBOUNDED PRECEDING))::int - size + 1, size)
		FROM counter, unnest($5::text::int[]) WITH ORDINALITY AS sizes (size, n)
	)
	SELECT head, CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
	FROM counter`

func (postgres) now() string { return postgresNow }

// contended matches serialization_failure, which a default isolation above READ
// COMMITTED brings, deadlock_detected and lock_not_available.
func (postgres) contended(err error) bool {
	var coded interface{ SQLState() string }
	if !errors.As(err, &coded) {
		return false
	}
	state := coded.SQLState()
	return state == "40001" || state == "40P01" || state == "55P03"
}

func (postgres) hasTables(ctx context.Context, db *sql.DB) (found bool, err error) {
	err = db.QueryRowContext(ctx, `SELECT to_regclass('swarm_format') IS NOT NULL`).Scan(&found)
	return found, err
}

// createTables takes a lock, since IF NOT EXISTS alone fails in a race. Its key
// is "swarm" in ASCII.
func (postgres) createTables(ctx context.Context, db *sql.DB) error {
	_, err := db.ExecContext(ctx, `DO $$ BEGIN PERFORM pg_advisory_xact_lock(x'737761726d'::bigint);`+schema("BYTEA")+` END $$`)
	return err
}

func (postgres) insert(ctx context.Context, db *sql.DB, partition string, stamp sql.NullInt64, values [][]byte) (head int64, err error) {
	joined, sizes := []byte{}, []byte{'{'}
	for _, value := range values {
		joined = append(joined, value...)
		sizes = append(strconv.AppendInt(sizes, int64(len(value)), 10), ',')
	}
	sizes[len(sizes)-1] = '}'

	// A DB would send the statement again if the driver called the connection
	// bad, as some do even after sending. A Conn sends it once.
	conn, err := db.Conn(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	rows, err := conn.QueryContext(ctx, postgresInsert, partition, len(values), stamp, joined, string(sizes))
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	// The row can arrive before the commit. Only the end of the rows confirms it.
	for rows.Next() {
		if err := rows.Scan(&head, new(sql.NullString)); err != nil {
			return 0, err
		}
	}
	return head, rows.Err()
}

func (postgres) exec(ctx context.Context, db *sql.DB, statement string, args ...any) (int64, error) {
	result, err := db.ExecContext(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
