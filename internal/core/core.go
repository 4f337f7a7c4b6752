// Package core puts the mechanisms together into what an rcoord.Client is.
//
// rcoord.Client is defined as this package's Core, so that a primitive can convert one to the
// other without rcoord having to export its insides.
package core

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/event"
	"github.com/rcoord/rcoord/internal/hub"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/lease"
	"github.com/rcoord/rcoord/internal/queue"
	"github.com/rcoord/rcoord/internal/script"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
	"github.com/rcoord/rcoord/internal/turns"
)

// Config is a client's options.
type Config struct {
	TTL    time.Duration
	Wait   time.Duration
	Ack    script.Ack
	Prefix string
	Label  string
	Log    *slog.Logger
	Sink   event.Sink
	// OwnsRedis makes Close close the rueidis client.
	OwnsRedis bool
}

// Core is one client. Its fields stay unexported, or they would show on rcoord.Client.
type Core struct {
	config  Config
	id      string
	runner  *script.Runner
	keeper  *lease.Keeper
	table   *queue.Table
	tasks   *task.Group
	turns   turns.Table
	closing sync.Once

	// Topics have hubs of their own, so that their traffic never stands before a grant.
	hub, topics, shardedTopics *hub.Hub
}

// New returns a Core. It does no I/O.
func New(rdb rueidis.Client, config Config) *Core {
	c := &Core{config: config, id: uuid.NewString(), tasks: task.NewGroup()}
	newHub := func(role string) *hub.Hub {
		return hub.New(rdb, config.Prefix+"rcoord:"+role+":"+c.id, config.Log)
	}
	c.hub, c.topics, c.shardedTopics = newHub("link"), newHub("topic-link"), newHub("shard-link")
	c.runner = script.NewRunner(rdb, c.id, config.Ack)
	c.keeper = lease.NewKeeper(c.hub, config.Log, config.Sink)
	c.table = queue.NewTable(queue.Config{
		Runner: c.runner, Hub: c.hub, Keeper: c.keeper, Log: config.Log, ID: c.id, Label: config.Label, Prefix: config.Prefix,
	})
	return c
}

// Valid returns an ErrInvalid unless c came from New.
func (c *Core) Valid() error {
	if c == nil || c.runner == nil {
		return errs.Invalid("client is nil, or was not made by rcoord.New or rcoord.Dial")
	}
	return nil
}

// Ready returns why a call with ctx cannot start, other than ctx having ended.
func (c *Core) Ready(ctx context.Context) error {
	if err := c.Valid(); err != nil {
		return err
	}
	if ctx == nil {
		return errs.Invalid("ctx is nil")
	}
	if c.Life().Err() != nil {
		return errs.ErrClosed
	}
	return nil
}

// Open returns the object at a name.
func (c *Core) Open(kind *store.Kind, name string) (store.Object, error) {
	if err := c.Valid(); err != nil {
		return store.Object{}, err
	}
	key, err := keys.Main(c.config.Prefix, name)
	return store.Open(c.runner, kind, key), err
}

// Config returns the client's options.
func (c *Core) Config() *Config { return &c.config }

// ID returns the client's unique id.
func (c *Core) ID() string { return c.id }

// Redis returns the rueidis client.
func (c *Core) Redis() rueidis.Client { return c.runner.Redis() }

// Runner returns what sends the client's scripts.
func (c *Core) Runner() *script.Runner { return c.runner }

// Table returns the client's waiting.
func (c *Core) Table() *queue.Table { return c.table }

// Turns returns the order among the client's transactions.
func (c *Core) Turns() *turns.Table { return &c.turns }

// Hub returns the hub for the primitives' own news.
func (c *Core) Hub() *hub.Hub { return c.hub }

// Topics returns the hub for users' topics of a kind.
func (c *Core) Topics(kind hub.Kind) *hub.Hub {
	if kind == hub.Shard {
		return c.shardedTopics
	}
	return c.topics
}

// Life ends when Close begins.
func (c *Core) Life() context.Context { return c.tasks.Context() }

// Tasks is for background work that Close must wait for. It has to end when Life does.
func (c *Core) Tasks() *task.Group { return c.tasks }

// Close stops everything, and returns once it has stopped.
func (c *Core) Close() {
	c.closing.Do(func() {
		c.tasks.Stop()
		// Side by side: each may have to wait for a silent server.
		var closing sync.WaitGroup
		for _, part := range []func(){c.table.Close, c.keeper.Close, c.hub.Close, c.topics.Close, c.shardedTopics.Close} {
			closing.Go(part)
		}
		closing.Wait()
		if c.config.OwnsRedis {
			c.Redis().Close()
		}
	})
}
