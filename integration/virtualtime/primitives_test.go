package virtualtime_test

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

// primitive is something to wait for.
type primitive string

const (
	lock      primitive = "lock"
	fair      primitive = "fair"
	writer    primitive = "writer"
	reader    primitive = "reader"
	semaphore primitive = "semaphore"
	setNX     primitive = "setnx"
	timestamp primitive = "timestamp"
	counter   primitive = "counter"
	latch     primitive = "latch"
)

var (
	queued     = []primitive{lock, fair, writer, reader, semaphore} // leased, and with a queue in Redis
	leased     = slices.Concat(queued, []primitive{setNX, timestamp})
	acquirable = slices.Concat(leased, []primitive{counter})
	waitable   = slices.Concat(acquirable, []primitive{latch})
	// stored has one primitive for each way of keeping a lease in Redis.
	stored = []primitive{lock, reader, semaphore, setNX, timestamp}
)

// rival returns a primitive that p excludes, and that excludes p.
func (p primitive) rival() primitive {
	if p == reader {
		return writer
	}
	return p
}

// hold is a lock or a permit.
type hold struct {
	context.Context
	release func(context.Context) error
	extend  func(context.Context, time.Duration) error
}

// mutex opens a primitive that is a Mutex.
func (p primitive) mutex(c *client, name string, opts ...rlock.Option) *rlock.Mutex {
	switch p {
	case lock:
		return rlock.New(c.Client, name, opts...)
	case fair:
		return rlock.NewFair(c.Client, name, opts...)
	case setNX:
		return rlock.NewSetNX(c.Client, name, opts...)
	case timestamp:
		return rlock.NewSetNX(c.Client, name, append(opts, rlock.WithTimestampValue())...)
	default:
		panic(p + " is no Mutex")
	}
}

// acquire waits for p. The lease is the client's, unless fixed is set. A counter or latch gives no hold.
func (p primitive) acquire(ctx context.Context, c *client, name string, fixed time.Duration) (*hold, error) {
	var lockOptions []rlock.Option
	var permitOptions []rsemaphore.Option
	if fixed > 0 {
		lockOptions, permitOptions = append(lockOptions, rlock.WithFixedTTL(fixed)), append(permitOptions, rsemaphore.WithFixedTTL(fixed))
	}
	var take func(context.Context) (context.Context, *rlock.Hold, error)
	switch p {
	case counter:
		return nil, rsemaphore.NewCounter(c.Client, name).Acquire(ctx, 1)
	case latch:
		return nil, rcountdown.New(c.Client, name).Wait(ctx)
	case semaphore:
		held, permit, err := rsemaphore.New(c.Client, name, 2, permitOptions...).Acquire(ctx, 2)
		return &hold{held, permit.Release, permit.Extend}, err
	case writer:
		take = rlock.NewRW(c.Client, name, lockOptions...).Lock
	case reader:
		take = rlock.NewRW(c.Client, name, lockOptions...).RLock
	default:
		take = p.mutex(c, name, lockOptions...).Lock
	}
	held, h, err := take(ctx)
	return &hold{held, h.Unlock, h.Extend}, err
}

func (p primitive) start(ctx context.Context, c *client, name string, fixed time.Duration) *call {
	acquiring := &call{done: make(chan struct{})}
	go func() {
		acquiring.hold, acquiring.err = p.acquire(ctx, c, name, fixed)
		acquiring.at = time.Now()
		close(acquiring.done)
	}()
	return acquiring
}

// take acquires a free name.
func (w *world) take(p primitive, c *client) *hold {
	w.Helper()
	return w.in(settled, p.start(w.ctx, c, name, 0))
}

// queue returns an acquire that Redis has told to wait.
func (w *world) queue(p primitive, c *client) *call {
	w.Helper()
	waiting := p.start(w.ctx, c, name, 0)
	w.notFor(settled, "the call returns", waiting.done)
	return waiting
}

// shut has c keep p's callers waiting, and returns what lets one in.
func (w *world) shut(p primitive, c *client, name string) (open func()) {
	w.Helper()
	var release func(context.Context) error
	switch p {
	case counter:
		release = func(ctx context.Context) error { return rsemaphore.NewCounter(c.Client, name).Release(ctx, 1) }
	case latch:
		l := rcountdown.New(c.Client, name)
		_, err := l.TrySetCount(w.ctx, 1)
		require.NoError(w, err)
		release = l.CountDown
	default:
		release = w.in(settled, p.rival().start(w.ctx, c, name, 0)).release
	}
	return func() {
		w.Helper()
		require.NoError(w, release(w.ctx))
	}
}

// waiters returns the number of places in the name's queue in Redis, whether their clients live or not.
func (w *world) waiters() (n int) {
	for _, key := range w.server.Keys() {
		if key.Type == "zset" && strings.HasSuffix(key.Name, "queue") {
			n += len(key.Value) / 2
		}
	}
	return n
}

func errorOf[T any](_ T, err error) error { return err }
