//go:build unix

package faults

import (
	"context"
	"slices"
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
	open func(*rcoord.Client, request) gate
}

var objects = []object{
	{name: "mutex", tag: "a", limit: 1, lease: shortLease, open: openMutex(rlock.New)},
	{name: "fair", tag: "b", limit: 1, lease: shortLease, open: openMutex(rlock.NewFair)},
	{name: "rw", tag: "c", limit: everyone, lease: shortLease, open: openRW},
	{name: "semaphore", tag: "d", limit: 3, lease: shortLease, open: openSemaphore},
	{name: "slow-mutex", tag: "a", limit: 1, lease: shortLease, slow: true, open: openMutex(rlock.New)},
	{name: "slow-fair", tag: "b", limit: 1, lease: longLease, slow: true, open: openMutex(rlock.NewFair)},
	{name: "slow-rw", tag: "c", limit: everyone, lease: shortLease, slow: true, open: openRW},
	{name: "slow-semaphore", tag: "d", limit: 2, lease: shortLease, slow: true, open: openSemaphore},
}

// keyed is the lock that is taken by name.
var keyed = object{name: "keyed", tag: "b", limit: 1, lease: shortLease}

// locks is all whose holds are checked.
var locks = append(slices.Clip(objects), keyed)

// extra is a primitive that is not used through a gate.
type extra struct {
	name   string
	actors int
	// start is called once in a worker, and returns what each of its actors does again and again.
	start func(*worker) (turn func(*actor))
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
func (n namespace) stock(name string) string    { return n.key("a", name) }
func (n namespace) latch(name string) string    { return n.key(latches, name) }

// request is one attempt on an object.
type request struct {
	key     string
	limit   int64
	lease   time.Duration
	fixed   bool          // the lease is not renewed
	wait    time.Duration // 0 is a single try
	minHold time.Duration // ignored by readers and semaphores
	sharing bool          // a read, or a single permit
}

// gate is an object as one request sees it.
type gate struct {
	acquire func(context.Context) (grant, error)
	do      func(context.Context, func(context.Context) error) error
	resume  func(context.Context, string) (grant, error) // nil but for a Mutex
	weight  int64
	guard   guard // nil for readers and permits
}

// grant is a hold or a permit.
type grant struct {
	ctx  context.Context
	hold interface {
		Done() <-chan struct{}
		Err() error
	}
	release  func(context.Context) error
	transfer func(context.Context, time.Duration) (string, error)
}

// downgrader is a lock's hold, except in the last release.
type downgrader interface {
	Downgrade(context.Context) (context.Context, *rlock.Hold, error)
}

type guard interface {
	Fence(context.Context) (int64, error)
	Exec(context.Context, ...rueidis.Completed) ([]rueidis.RedisMessage, error)
}

func (r request) lockOptions() []rlock.Option {
	opts := []rlock.Option{rlock.WithWait(r.wait), rlock.WithWatchdogTTL(r.lease)}
	if r.fixed {
		opts = append(opts, rlock.WithFixedTTL(r.lease))
	}
	if r.minHold > 0 {
		opts = append(opts, rlock.WithMinHold(r.minHold))
	}
	return opts
}

func granted(ctx context.Context, h *rlock.Hold, err error) (grant, error) {
	return grant{ctx, h, h.Unlock, h.Transfer}, err
}

func openMutex(build func(*rcoord.Client, string, ...rlock.Option) *rlock.Mutex) func(*rcoord.Client, request) gate {
	return func(c *rcoord.Client, r request) gate {
		m := build(c, r.key, r.lockOptions()...)
		return gate{
			acquire: func(ctx context.Context) (grant, error) { return granted(m.Lock(ctx)) },
			resume:  func(ctx context.Context, token string) (grant, error) { return granted(m.Resume(ctx, token)) },
			do:      m.Do, weight: r.limit, guard: m,
		}
	}
}

func openRW(c *rcoord.Client, r request) gate {
	rw := rlock.NewRW(c, r.key, r.lockOptions()...)
	if r.sharing {
		return gate{acquire: func(ctx context.Context) (grant, error) { return granted(rw.RLock(ctx)) }, do: rw.RDo, weight: 1}
	}
	return gate{acquire: func(ctx context.Context) (grant, error) { return granted(rw.Lock(ctx)) }, do: rw.Do, weight: r.limit, guard: rw}
}

func openSemaphore(c *rcoord.Client, r request) gate {
	lease, n := rsemaphore.WithWatchdogTTL(r.lease), int64(2)
	if r.fixed {
		lease = rsemaphore.WithFixedTTL(r.lease)
	}
	if r.sharing {
		n = 1
	}
	s := rsemaphore.New(c, r.key, r.limit, rsemaphore.WithWait(r.wait), lease)
	return gate{
		acquire: func(ctx context.Context) (grant, error) {
			ctx, p, err := s.Acquire(ctx, n)
			return grant{ctx: ctx, hold: p, release: p.Release}, err
		},
		do:     func(ctx context.Context, fn func(context.Context) error) error { return s.Do(ctx, n, fn) },
		weight: n,
	}
}
