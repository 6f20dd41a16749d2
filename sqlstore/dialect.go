package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
)

// Dialect is the kind of database behind a [sql.DB].
type Dialect int

const (
	// SQLite is version 3.35 or later, in a file on a local disk.
	SQLite Dialect = iota
	// Postgres is PostgreSQL.
	Postgres
)

// String returns the name of the constant.
func (d Dialect) String() string {
	switch d {
	case SQLite:
		return "SQLite"
	case Postgres:
		return "Postgres"
	default:
		return fmt.Sprintf("Dialect(%d)", int(d))
	}
}

var engines = map[Dialect]engine{SQLite: sqlite{}, Postgres: postgres{}}

// An engine holds what differs between the databases. Each method is one try.
type engine interface {
	// hasTables fails if db cannot hold a log.
	hasTables(ctx context.Context, db *sql.DB) (bool, error)
	// createTables creates all or none, and may race with other nodes.
	createTables(ctx context.Context, db *sql.DB) error
	// insert durably appends values and returns the new head. A null stamp
	// stands for the database's time.
	insert(ctx context.Context, db *sql.DB, partition string, stamp sql.NullInt64, values [][]byte) (head int64, err error)
	// exec runs a statement that writes, and returns how many rows it changed.
	exec(ctx context.Context, db *sql.DB, statement string, args ...any) (int64, error)
	// now is an expression for the database's time in Unix milliseconds.
	now() string
	// contended reports that err is the database's word that it changed nothing
	// because another connection was in the way.
	contended(err error) bool
}
