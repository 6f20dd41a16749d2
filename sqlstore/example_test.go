package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"time"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/sqlstore"
)

// A service keeps its own event log, with no Swarm. It imports a driver, here
// modernc.org/sqlite.
func ExampleOpen() {
	type Order struct{ Item string }
	ctx := context.Background()

	db, err := sql.Open("sqlite", "shop.db")
	if err != nil {
		log.Fatal(err)
	}
	store, err := sqlstore.Open[Order](ctx, db, sqlstore.Options{Dialect: sqlstore.SQLite, Partition: "orders"})
	if err != nil {
		log.Fatal(err)
	}
	orders, err := swarm.NewHandoff(store, swarm.HandoffOptions{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := orders.Append(ctx, Order{Item: "tea"}); err != nil {
		log.Fatal(err)
	}
	for entry, err := range orders.Tail(ctx, swarm.Oldest) {
		if err != nil {
			log.Print(err) // the tail tries again, unless the error ends it
			continue
		}
		fmt.Println(entry.Seq, entry.Value.Item)
	}
}

// Many hosts share a journal that keeps a month of events. They import a driver,
// here github.com/jackc/pgx/v5/stdlib.
func ExampleStore_TrimOlderThan() {
	ctx := context.Background()
	db, err := sql.Open("pgx", "postgres:///fleet")
	if err != nil {
		log.Fatal(err)
	}
	journal, err := sqlstore.Open[swarm.Event](ctx, db, sqlstore.Options{Dialect: sqlstore.Postgres, Partition: "events"})
	if err != nil {
		log.Fatal(err)
	}
	for range time.Tick(time.Hour) {
		if _, err := journal.TrimOlderThan(ctx, 30*24*time.Hour); err != nil {
			log.Print(err)
		}
	}
}
