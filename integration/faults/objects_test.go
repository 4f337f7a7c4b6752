//go:build unix

package faults

import (
	"context"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

const (
	workers = 3

	// shortLease runs out during many of the faults.
	shortLease = time.Second
	// longLease is more than a grant is first given, so its holder has to raise it.
	longLease = 4 * time.Second

	// everyone is a writer's weight, where a reader's is 1.
	everyone = 1000
	// latches is the start of each latch's name, and their hash tag.
	latches = "latch"
)

// object is a lock or semaphore that the workers contend for.
type object struct {
	name  string
	tag   string // objects with the same tag share a Cluster slot
	limit int64
	lease time.Duration
	// slow objects are held across renewals and past the end of fixed TTLs. The others are held
	// for moments, so that a fault finds every step of a hand-off under way.
	slow bool
	take func(context.Context, *rcoord.Client, request) (grant, error)
}

var objects = []object{
	{name: "mutex", tag: "a", limit: 1, lease: shortLease, take: takeMutex(rlock.New)},
	{name: "fair", tag: "b", limit: 1, lease: shortLease, take: takeMutex(rlock.NewFair)},
	{name: "rw", tag: "c", limit: everyone, lease: shortLease, take: takeRW},
	{name: "semaphore", tag: "d", limit: 3, lease: shortLease, take: takePermits},
	{name: "slow-mutex", tag: "a", limit: 1, lease: shortLease, slow: true, take: takeMutex(rlock.New)},
	{name: "slow-fair", tag: "b", limit: 1, lease: longLease, slow: true, take: takeMutex(rlock.NewFair)},
	{name: "slow-rw", tag: "c", limit: everyone, lease: shortLease, slow: true, take: takeRW},
	{name: "slow-semaphore", tag: "d", limit: 2, lease: shortLease, slow: true, take: takePermits},
}

// actors is how many goroutines of each worker use the object.
func (o object) actors() int {
	if o.slow {
		return 1
	}
	return 2
}

// namespace starts the keys of one trial.
type namespace string

func (n namespace) key(tag, name string) string { return string(n) + "{" + tag + "}:" + name }
func (n namespace) main(o object) string        { return n.key(o.tag, o.name) }
func (n namespace) counter(o object) string     { return n.main(o) + ":counter" }
func (n namespace) journal(o object) string     { return n.main(o) + ":journal" }
func (n namespace) latch(name string) string    { return n.key(latches, name) }

// request is one attempt on an object.
type request struct {
	key     string
	limit   int64
	lease   time.Duration
	fixed   bool          // the lease is not renewed
	wait    time.Duration // 0 is a single try
	sharing bool          // a read, or a single permit
}

// grant is a hold or a permit.
type grant struct {
	ctx  context.Context
	hold interface {
		Done() <-chan struct{}
		Err() error
	}
	release func(context.Context) error
	weight  int64
	guard   guard // nil for readers and permits
}

type guard interface {
	Fence(context.Context) (int64, error)
	Exec(context.Context, ...rueidis.Completed) ([]rueidis.RedisMessage, error)
}

func (r request) lockOptions() []rlock.Option {
	if r.fixed {
		return []rlock.Option{rlock.WithWait(r.wait), rlock.WithFixedTTL(r.lease)}
	}
	return []rlock.Option{rlock.WithWait(r.wait), rlock.WithWatchdogTTL(r.lease)}
}

func takeMutex(build func(*rcoord.Client, string, ...rlock.Option) *rlock.Mutex) func(context.Context, *rcoord.Client, request) (grant, error) {
	return func(ctx context.Context, c *rcoord.Client, r request) (grant, error) {
		m := build(c, r.key, r.lockOptions()...)
		ctx, h, err := m.Lock(ctx)
		return grant{ctx, h, h.Unlock, r.limit, m}, err
	}
}

func takeRW(ctx context.Context, c *rcoord.Client, r request) (grant, error) {
	rw := rlock.NewRW(c, r.key, r.lockOptions()...)
	if r.sharing {
		ctx, h, err := rw.RLock(ctx)
		return grant{ctx, h, h.Unlock, 1, nil}, err
	}
	ctx, h, err := rw.Lock(ctx)
	return grant{ctx, h, h.Unlock, r.limit, rw}, err
}

func takePermits(ctx context.Context, c *rcoord.Client, r request) (grant, error) {
	lease, n := rsemaphore.WithWatchdogTTL(r.lease), int64(2)
	if r.fixed {
		lease = rsemaphore.WithFixedTTL(r.lease)
	}
	if r.sharing {
		n = 1
	}
	ctx, p, err := rsemaphore.New(c, r.key, r.limit, rsemaphore.WithWait(r.wait), lease).Acquire(ctx, n)
	return grant{ctx, p, p.Release, n, nil}, err
}
