// Journal keeps the events of many hosts in one database, and follows them all.
//
//	go run ./examples/journal host -node a
//	go run ./examples/journal host -node b
//	go run ./examples/journal read
//
// The journal is the SQLite file journal.db, or with -postgres URL a PostgreSQL
// database. Stop the reader and start it again: it goes on where it stopped.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/sqlstore"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	if len(args) == 0 || args[0] != "host" && args[0] != "read" {
		return errors.New("usage: journal host|read [flags]")
	}
	flags := flag.NewFlagSet("journal "+args[0], flag.ExitOnError)
	file := flags.String("sqlite", "journal.db", "the journal's SQLite `file`")
	url := flags.String("postgres", "", "use the PostgreSQL database at this `URL` instead")
	node := flags.String("node", "", "host: its `name` in the journal (default: the machine's)")
	lifetime := flags.Duration("lifetime", 3*time.Second, "host: how long its worker lives before it crashes")
	keep := flags.Duration("keep", 0, "host: trim events older than this (default: keep all)")
	position := flags.String("position", "journal.position", "read: the `file` that holds the reader's position")
	_ = flags.Parse(args[1:]) // exits on an error
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}

	driver, source, dialect := "sqlite", *file, sqlstore.SQLite
	if *url != "" {
		driver, source, dialect = "pgx", *url, sqlstore.Postgres
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		return err
	}
	defer db.Close()
	journal, err := sqlstore.Open[swarm.Event](ctx, db, sqlstore.Options{Dialect: dialect, Partition: "events"})
	if err != nil {
		return err
	}
	if args[0] == "host" {
		return host(ctx, journal, *node, *lifetime, *keep)
	}
	return read(ctx, journal, *position, out)
}
