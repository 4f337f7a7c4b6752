package realredis_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

// primitive is one row of the table that the tests run over.
type primitive struct {
	name string
	// family is the prefix of the roles of its keys.
	family string
	// open is nil for those without holds.
	open func(c *rcoord.Client, name string, opts ...option) gate
}

var (
	mutex     = &primitive{"mutex", "lock", single(rlock.New)}
	fair      = &primitive{"fair", "lock", single(rlock.NewFair)}
	setNX     = &primitive{"setnx", "lock", single(rlock.NewSetNX)}
	writer    = &primitive{"writer", "lock", single(rlock.NewRW)}
	reader    = &primitive{"reader", "lock", openReader}
	multi     = &primitive{"all", "lock", openMulti}
	semaphore = &primitive{"semaphore", "semaphore", openSemaphore}
	counter   = &primitive{"counter", "counter", nil}
	latch     = &primitive{"latch", "latch", nil}

	locks   = table{mutex, fair, setNX, writer, reader, multi}
	leased  = locks.and(semaphore)
	waiting = leased.and(counter, latch)
	// guarded have Fence and Exec.
	guarded = locks.but(reader)
)

type table []*primitive

func (t table) and(more ...*primitive) table { return slices.Concat(t, more) }

func (t table) but(some ...*primitive) table {
	return slices.DeleteFunc(slices.Clone(t), func(p *primitive) bool { return slices.Contains(some, p) })
}

func primitiveNamed(name string) *primitive {
	return waiting[slices.IndexFunc(waiting, func(p *primitive) bool { return p.name == name })]
}

// rival returns the primitive that p excludes, and that excludes itself.
func (p *primitive) rival() *primitive {
	if p == reader {
		return writer
	}
	return p
}

// members returns the main keys for a name. Contenders meet at the first.
func (p *primitive) members(name string) []string {
	if p == multi {
		return []string{name, name + "+"}
	}
	return []string{name}
}

// ticketsFor returns how many places in the server's queue the waiting goroutines of one client take.
func (p *primitive) ticketsFor(goroutines int) int {
	if p == mutex || p == multi || p == latch {
		return 1
	}
	return goroutines
}

// shut makes calls of pass wait, and returns the call that lets them in.
func (p *primitive) shut(ctx context.Context, c *rcoord.Client, name string) (reopen func() error, err error) {
	switch p {
	case counter:
		stock := rsemaphore.NewCounter(c, name)
		_, err = stock.Drain(ctx)
		return func() error { return stock.Release(ctx, 1) }, err
	case latch:
		l := rcountdown.New(c, name)
		_, err = l.TrySetCount(ctx, 1)
		return func() error { return l.CountDown(ctx) }, err
	}
	h, err := p.rival().open(c, name).lock(ctx)
	return func() error { return h.unlock(ctx) }, err
}

// pass waits its turn, calls fn, and leaves the way open for the next.
func (p *primitive) pass(ctx context.Context, c *rcoord.Client, name string, fn func(context.Context) error, opts ...option) error {
	switch p {
	case counter:
		stock := rsemaphore.NewCounter(c, name, semaphoreOptions(opts)...)
		if err := stock.Acquire(ctx, 1); err != nil {
			return err
		}
		if err := fn(ctx); err != nil {
			return err
		}
		return stock.Release(context.WithoutCancel(ctx), 1)
	case latch:
		if err := rcountdown.New(c, name).Wait(ctx); err != nil {
			return err
		}
		return fn(ctx)
	}
	return p.open(c, name, opts...).do(ctx, fn)
}

func nothing(context.Context) error { return nil }

// option is the same option for either package.
type option struct {
	lock      rlock.Option
	semaphore rsemaphore.Option
}

func watchdog(d time.Duration) option {
	return option{rlock.WithWatchdogTTL(d), rsemaphore.WithWatchdogTTL(d)}
}

func fixed(d time.Duration) option { return option{rlock.WithFixedTTL(d), rsemaphore.WithFixedTTL(d)} }

func wait(d time.Duration) option { return option{rlock.WithWait(d), rsemaphore.WithWait(d)} }

func lockOptions(opts []option) (all []rlock.Option) {
	for _, o := range opts {
		all = append(all, o.lock)
	}
	return all
}

func semaphoreOptions(opts []option) (all []rsemaphore.Option) {
	for _, o := range opts {
		all = append(all, o.semaphore)
	}
	return all
}

// gate is a leased primitive on one client and name.
type gate struct {
	lock, tryLock func(context.Context) (hold, error)
	do, tryDo     func(context.Context, func(context.Context) error) error
	extras        // nil for a semaphore; for All, those of its first member
}

type extras interface {
	Fence(held context.Context) (int64, error)
	Exec(held context.Context, cmds ...rueidis.Completed) ([]rueidis.RedisMessage, error)
	Status(ctx context.Context) (rlock.Status, error)
	ForceUnlock(ctx context.Context) (bool, error)
}

// hold is a Hold or a Permit, with its held ctx.
type hold struct {
	handle
	ctx    context.Context
	unlock func(context.Context) error
}

type handle interface {
	Done() <-chan struct{}
	Err() error
	Extend(ctx context.Context, d time.Duration) error
}

type locker interface {
	Lock(ctx context.Context) (context.Context, *rlock.Hold, error)
	TryLock(ctx context.Context) (context.Context, *rlock.Hold, error)
	Do(ctx context.Context, fn func(context.Context) error) error
	TryDo(ctx context.Context, fn func(context.Context) error) error
}

func lockWith(lock func(context.Context) (context.Context, *rlock.Hold, error)) func(context.Context) (hold, error) {
	return func(ctx context.Context) (hold, error) {
		held, h, err := lock(ctx)
		return hold{h, held, h.Unlock}, err
	}
}

func gateOf(l locker, e extras) gate {
	return gate{lockWith(l.Lock), lockWith(l.TryLock), l.Do, l.TryDo, e}
}

func single[M interface {
	locker
	extras
}](construct func(*rcoord.Client, string, ...rlock.Option) M) func(*rcoord.Client, string, ...option) gate {
	return func(c *rcoord.Client, name string, opts ...option) gate {
		m := construct(c, name, lockOptions(opts)...)
		return gateOf(m, m)
	}
}

func openReader(c *rcoord.Client, name string, opts ...option) gate {
	rw := rlock.NewRW(c, name, lockOptions(opts)...)
	return gate{lockWith(rw.RLock), lockWith(rw.TryRLock), rw.RDo, rw.TryRDo, rw}
}

func openMulti(c *rcoord.Client, name string, opts ...option) gate {
	first := rlock.New(c, name, lockOptions(opts)...)
	return gateOf(rlock.All(rlock.New(c, name+"+", lockOptions(opts)...), first), first)
}

// openSemaphore asks for two permits of three, so that holders exclude each other by weight.
func openSemaphore(c *rcoord.Client, name string, opts ...option) gate {
	const limit, weight = 3, 2
	s := rsemaphore.New(c, name, limit, semaphoreOptions(opts)...)
	acquireWith := func(acquire func(context.Context, int64) (context.Context, *rsemaphore.Permit, error)) func(context.Context) (hold, error) {
		return func(ctx context.Context) (hold, error) {
			held, permit, err := acquire(ctx, weight)
			return hold{permit, held, permit.Release}, err
		}
	}
	return gate{
		lock: acquireWith(s.Acquire), tryLock: acquireWith(s.TryAcquire),
		do:    func(ctx context.Context, fn func(context.Context) error) error { return s.Do(ctx, weight, fn) },
		tryDo: func(ctx context.Context, fn func(context.Context) error) error { return s.TryDo(ctx, weight, fn) },
	}
}

type newMutex = func(*rcoord.Client, string, ...rlock.Option) *rlock.Mutex

func newStamped(c *rcoord.Client, name string, opts ...rlock.Option) *rlock.Mutex {
	return rlock.NewSetNX(c, name, append(opts, rlock.WithTimestampValue())...)
}

// forEachMutex runs a parallel subtest for each way of making a Mutex.
func forEachMutex(t *testing.T, test func(t *testing.T, f *fixture, mutex newMutex)) {
	for kind, mutex := range map[string]newMutex{"default": rlock.New, "fair": rlock.NewFair, "setnx": rlock.NewSetNX, "stamped": newStamped} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, newFixture(t), mutex)
		})
	}
}
