package rlock

import (
	"time"

	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/lease"
	"github.com/rcoord/rcoord/internal/store"
)

// Option configures a lock. A bad value makes every call on it fail with [ErrInvalid].
// Of two options that set the same thing, the later wins.
type Option func(*config) error

// WithWait limits the wait, not the work; 0 is a single try. The first try is made however
// short d is, and its answer awaited for up to a second more. The default is the Client's.
func WithWait(d time.Duration) Option {
	return func(c *config) error { return c.SetWait(d) }
}

// WithWatchdogTTL sets a lease, of at least 100 ms, that is renewed until Unlock.
// The default is the Client's.
func WithWatchdogTTL(d time.Duration) Option {
	return func(c *config) error { return c.SetWatchdogTTL(d) }
}

// WithFixedTTL sets a lease, of at least 100 ms, that is not renewed: the hold is lost just
// before d is up, unless [Hold.Extend] moves that.
func WithFixedTTL(d time.Duration) Option {
	return func(c *config) error { return c.SetFixedTTL(d) }
}

// WithMinHold keeps the lock taken until d after the grant, even if it is unlocked, or its
// holder dies, sooner. With TryDo that makes a job run once per period. It does not apply to reads.
// Extend and Transfer do not shorten it; Resume is a new grant, with its own Mutex's options.
func WithMinHold(d time.Duration) Option {
	return func(c *config) error {
		if d < 0 || d > lease.Longest {
			return errs.Invalid("WithMinHold is %s; it must be from 0 to 10 years", d)
		}
		c.Terms.MinHold = d
		return nil
	}
}

// WithMaxHold ends a hold with [ErrLost] d after its grant, and stops renewing it. Redis frees the
// lock at Unlock, or else within a lease. It bounds what a forgotten Unlock or a stuck job costs.
func WithMaxHold(d time.Duration) Option {
	return func(c *config) error { return c.SetMaxHold(d) }
}

// WithLabel says who holds the lock and why, in up to 256 bytes. [Status] shows it in place of the
// Client's label, unless it is empty. [Hold.Transfer] keeps it, unless the Mutex that resumes has its
// own; the token then contains it. Each labelled caller has a place in the queue, as with [NewFair].
func WithLabel(s string) Option {
	return func(c *config) error {
		c.Terms.Label = s
		return engine.CheckLabel(s)
	}
}

// WithFenceTTL has the fence counter expire d after its last use, instead of 30 days after. Unlike
// the default, it also applies to a counter that has no TTL. Tokens go on rising unless the server's
// clock is set back by more than d.
func WithFenceTTL(d time.Duration) Option {
	return func(c *config) error {
		c.fenceExpiry = store.FenceExpiry{TTL: d}
		return engine.CheckLease("WithFenceTTL", d)
	}
}

// WithPermanentFence keeps the fence counter for ever. Use it for a name that is shared with
// Redisson's RFencedLock, which starts again from 1 when it finds no counter.
func WithPermanentFence() Option {
	return func(c *config) error {
		c.fenceExpiry = store.FenceExpiry{}
		return nil
	}
}

// WithTimestampValue makes a [NewSetNX] lock store its expiry, in epoch milliseconds, and take
// over a key whose value is such a time in the past. It is for running beside SETNX and GETSET
// code, and is the one mode that trusts clocks: that code's must agree with the server's.
func WithTimestampValue() Option {
	return func(c *config) error {
		if c.Object.Kind == store.Lock {
			return errs.Invalid("WithTimestampValue applies only to NewSetNX")
		}
		c.Object.Kind = store.Timestamp
		return nil
	}
}
