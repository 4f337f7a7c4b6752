package rlock

import (
	"context"
	"time"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/core"
	"github.com/rcoord/rcoord/internal/hold"
	"github.com/rcoord/rcoord/internal/queue"
	"github.com/rcoord/rcoord/internal/store"
)

// Mutex is a named lock. It keeps no state of its own, so it is cheap to make and safe to share.
type Mutex struct{ config config }

type config struct {
	hold.Spec
	fenceTTL time.Duration
}

// New returns the default lock, which excludes Redisson's RLock of the same name.
//
// Clients are served in arrival order. The goroutines of one Client share its place in the
// queue, and pass the lock among themselves, without asking Redis, for a turn of about 5 ms.
func New(c *rcoord.Client, name string, opts ...Option) *Mutex {
	m := newMutex(c, store.Lock, name, queue.InOrder, opts)
	if terms := &m.config.Terms; terms.Renewed && terms.MinHold == 0 {
		terms.Sharing = queue.InTurns
	}
	return m
}

// NewFair returns the same lock as [New], but every single caller is served in arrival order.
func NewFair(c *rcoord.Client, name string, opts ...Option) *Mutex {
	return newMutex(c, store.Lock, name, queue.Alone, opts)
}

// NewSetNX returns a lock that is a plain string key, to run beside hand-rolled SETNX code,
// redsync or redislock during a rollout. It has no queue, and leaves gaps for pollers.
// It excludes [New] on the same name.
func NewSetNX(c *rcoord.Client, name string, opts ...Option) *Mutex {
	return newMutex(c, store.SetNX, name, queue.InOrder, opts)
}

func newMutex(c *rcoord.Client, kind *store.Kind, name string, sharing queue.Sharing, opts []Option) *Mutex {
	m := &Mutex{config{Spec: hold.NewSpec((*core.Core)(c), kind, name)}}
	m.config.Terms.Sharing = sharing
	m.config.Refuse(hold.Apply(&m.config, opts))
	return m
}

// Lock waits for the lock, and returns the held ctx and the Hold to unlock.
//
// On failure it returns ctx, a nil Hold and an [rcoord.AcquireError], and leaves nothing in Redis.
// It fails at once if Redis is out of reach, but once queued it waits through an outage.
func (m *Mutex) Lock(ctx context.Context) (context.Context, *Hold, error) {
	return lock(ctx, &m.config.Spec)
}

// TryLock is Lock that never waits. It does not overtake those who do.
func (m *Mutex) TryLock(ctx context.Context) (context.Context, *Hold, error) {
	return lock(ctx, m.config.Once())
}

// Do runs fn under the lock and unlocks, also if fn panics. It returns fn's error, joined with
// [ErrLost] if the lock was lost meanwhile or with the error of a failed unlock.
func (m *Mutex) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, m.config.Name, m.Lock, fn)
}

// TryDo is Do that never waits.
func (m *Mutex) TryDo(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, m.config.Name, m.TryLock, fn)
}

// Resume makes a hold, with this Mutex's lease, of a token from [Hold.Transfer]. It gives
// [ErrNotHeld] for a token that is spent or has expired.
func (m *Mutex) Resume(ctx context.Context, token string) (context.Context, *Hold, error) {
	h, err := m.config.Resume(ctx, token)
	return acquired(ctx, m.config.Name, h, err)
}

func lock(ctx context.Context, s *hold.Spec) (context.Context, *Hold, error) {
	h, err := s.Acquire(ctx, time.Now())
	return acquired(ctx, s.Name, h, err)
}

func acquired(ctx context.Context, name string, h holding, err error) (context.Context, *Hold, error) {
	if err != nil {
		return hold.OrBackground(ctx), nil, &rcoord.AcquireError{Name: name, Err: err}
	}
	return h.Context(), &Hold{name: name, holding: h}, nil
}

func do(ctx context.Context, name string, lock func(context.Context) (context.Context, *Hold, error), fn func(context.Context) error) error {
	if fn == nil {
		return &rcoord.AcquireError{Name: name, Err: hold.ErrNoFunction}
	}
	held, h, err := lock(ctx)
	if err != nil {
		return err
	}
	return hold.Run(held, h.Unlock, fn)
}
