// Package demo is what the examples share: it finds them a Redis, keeps their keys apart from
// anyone else's, and deletes those keys afterwards. A program of your own calls rcoord.New or
// rcoord.Dial instead.
package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/google/uuid"
	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/support/localredis"
)

const cleanUpLimit = time.Minute

// Env is one run's share of a Redis.
type Env struct {
	// URL is for localredis.Connect, in a child process.
	URL string
	// Redis is a connection to it.
	Redis rueidis.Client

	prefix  string
	clients []*rcoord.Client
}

// Run runs an example and exits: with 0 if it returned nil, and otherwise with 1.
// An interrupt ends the example's ctx.
func Run(example func(context.Context, *Env) error) { Exit(run(example)) }

// Exit ends the program with the status that err calls for.
func Exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAILED:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(example func(context.Context, *Env) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	server, err := localredis.Open()
	if err != nil {
		return err
	}
	defer server.Close()
	fmt.Println("Redis:", server.Description)
	if server.Embedded {
		fmt.Println("Results are right on miniredis, but timings say nothing about Redis")
	}
	rdb, err := localredis.Connect(server.URL)
	if err != nil {
		return err
	}
	defer rdb.Close()

	// The braces are a hash tag: on a Cluster, one transaction can then reach all of the keys.
	env := &Env{URL: server.URL, Redis: rdb, prefix: "rcoord-example:{" + uuid.NewString() + "}:"}
	err = example(ctx, env)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	stop() // A second interrupt skips the clean-up.
	for _, c := range env.clients {
		err = errors.Join(err, c.Close())
	}
	if os.Getenv("REDIS_URL") != "" { // Any other server goes away with its keys.
		err = errors.Join(err, env.deleteKeys())
	}
	return err
}

// Key returns the key for a name, under this run's prefix.
func (e *Env) Key(name string) string { return e.prefix + name }

// Clients returns n clients whose names are under this run's prefix. They know of each other
// only through Redis, so each stands for a process. Run closes them.
func (e *Env) Clients(n int) ([]*rcoord.Client, error) {
	clients := make([]*rcoord.Client, n)
	for i := range clients {
		c, err := rcoord.New(e.Redis, rcoord.WithKeyPrefix(e.prefix))
		if err != nil {
			return nil, err
		}
		clients[i], e.clients = c, append(e.clients, c)
	}
	return clients, nil
}

func (e *Env) deleteKeys() error {
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpLimit)
	defer cancel()
	// The name of a fence counter has the lock's key at its end.
	pattern := "*" + e.prefix + "*"
	for _, node := range e.Redis.Nodes() {
		scanner := rueidis.NewScanner(func(cursor uint64) (rueidis.ScanEntry, error) {
			return node.Do(ctx, node.B().Scan().Cursor(cursor).Match(pattern).Count(1000).Build()).AsScanEntry()
		})
		var err error
		for key := range scanner.Iter() {
			if err = e.Redis.Do(ctx, e.Redis.B().Unlink().Key(key).Build()).Error(); err != nil {
				break
			}
		}
		if err = errors.Join(err, scanner.Err()); err != nil {
			return fmt.Errorf("delete the keys that match %s: %w", pattern, err)
		}
	}
	return nil
}
