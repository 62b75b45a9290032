// `move NODE PARENT [--lock]`: a move through pgxpool. Go makes its own system calls, so it keeps
// the real clock.
package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v4"
	"github.com/jackc/pgx/v4/pgxpool"
)

func move(ctx context.Context, tx pgx.Tx, node, parent string, locks bool) error {
	var id [16]byte
	if _, err := rand.Read(id[:]); err != nil {
		return err
	}
	token, now := base64.RawURLEncoding.EncodeToString(id[:9]), time.Now().Truncate(time.Microsecond)
	if _, err := tx.Exec(ctx, "INSERT INTO audits VALUES ($1, $2, $3)", id, token, now); err != nil {
		return err
	}
	if locks {
		if _, err := tx.Exec(ctx, "SELECT FROM pages WHERE id = 'r' FOR UPDATE"); err != nil {
			return err
		}
	}
	// The values come back in other forms than they were sent in.
	var above, text string
	var then time.Time
	query := "SELECT parent, audits.id::text, created_at FROM pages, audits WHERE pages.id = $1 AND token = $2"
	if err := tx.QueryRow(ctx, query, parent, token).Scan(&above, &text, &then); err != nil {
		return err
	}
	if text[24:] != fmt.Sprintf("%x", id[10:]) || !then.Equal(now) {
		panic("it has been given another run's values")
	}
	if above == node {
		return errors.New("that would be a cycle")
	}
	_, err := tx.Exec(ctx, "UPDATE pages SET parent = $1, updated_at = $2 WHERE id = $3", parent, time.Now(), node)
	return err
}

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	pool, err := pgxpool.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	work := func(tx pgx.Tx) error { return move(ctx, tx, os.Args[1], os.Args[2], len(os.Args) > 3) }
	if err := pool.BeginFunc(ctx, work); err != nil {
		log.Fatal(err)
	}
}
