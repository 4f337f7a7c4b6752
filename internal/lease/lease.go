// Package lease is the watchdog: it renews holds, and announces their loss before Redis lets
// anyone else in.
//
// Redis counts a TTL from when it runs a request, which is no earlier than when the request
// was sent. So a deadline of (sent + TTL - margin) on the local monotonic clock comes first,
// whatever the network does. Only an answered renewal moves that deadline, and nothing revives
// a lease once it has passed.
//
// A lease is one runtime timer. The timer is set again before any I/O, so a renewal that hangs
// delays neither the next attempt nor the announcement.
package lease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/event"
	"github.com/rcoord/rcoord/internal/hub"
	"github.com/rcoord/rcoord/internal/script"
	"github.com/rcoord/rcoord/internal/store"
)

// The bounds of a lease.
const (
	Shortest = 100 * time.Millisecond
	Longest  = 10 * 365 * 24 * time.Hour
)

const (
	// raiseAfter is when a hold that was handed over with a claim TTL gets its full lease.
	raiseAfter = 50 * time.Millisecond
	// trackAfter is when a hold has lasted long enough to be worth watching for removal.
	trackAfter = 500 * time.Millisecond
	// maxTracked bounds the holds that a client watches, since each renewal of one costs a second
	// read. The others learn of a removal from their next renewal.
	maxTracked = 4096
)

var (
	errExpired = fmt.Errorf("%w: its lease ran out", errs.ErrLost)
	// ErrRemoved is the loss that Redis reports.
	ErrRemoved = fmt.Errorf("%w: Redis no longer has it", errs.ErrLost)
)

// Check returns an ErrInvalid, naming the argument, if d cannot be a lease.
func Check(argument string, d time.Duration) error {
	if d < Shortest || d > Longest {
		return errs.Invalid("%s is %s; it must be from %s to 10 years", argument, d, Shortest)
	}
	return nil
}

// Deadline returns the last moment at which v can be relied on. The margin allows for clocks
// that differ in rate by 1%, and for a timer that fires late.
func Deadline(v store.Validity) time.Time {
	return v.Since.Add(v.TTL - v.TTL/100 - min(v.TTL/5, 100*time.Millisecond))
}

// Holder is told, once and without any lock held, that its lease has ended other than by Stop.
type Holder interface{ LeaseEnded(err error) }

// Lease keeps one hold.
type Lease struct {
	keeper  *Keeper
	claim   *store.Claim
	ttl     time.Duration
	renewed bool
	count   atomic.Int64

	mu        sync.Mutex
	holder    Holder
	err       error // why it ended
	timer     *time.Timer
	deadline  time.Time
	renewAt   time.Time // zero if never
	trackAt   time.Time // zero once tracking
	claimed   bool      // it has only the claim TTL
	failing   bool
	tracker   *hub.Listener
	seen      string     // the tracker's last answer
	extending sync.Mutex // keeps Extend calls apart
}

// Bind makes h the one to be told, in place of any other. It fails if the lease has ended.
func (l *Lease) Bind(h Holder) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holder = h
	l.count.Store(1)
	if l.err == nil && l.expired() {
		return errExpired
	}
	return l.err
}

// expired reads one clock, where time.Now would read two.
func (l *Lease) expired() bool { return time.Until(l.deadline) <= 0 }

// SetCount sets the hold count that the next renewal writes.
func (l *Lease) SetCount(n int) { l.count.Store(int64(n)) }

// Renewed reports whether the lease is renewed, rather than fixed.
func (l *Lease) Renewed() bool { return l.renewed }

// Err returns why the lease has ended, or nil. It reads the clock, because a process that has
// been paused may get here before the timer does.
func (l *Lease) Err() error {
	l.mu.Lock()
	err := l.err
	if err == nil && l.expired() {
		return l.finish(errExpired)
	}
	l.mu.Unlock()
	return err
}

// Lose ends the lease as lost, and returns why it ended.
func (l *Lease) Lose(err error) error {
	l.mu.Lock()
	return l.finish(err)
}

// Stop ends renewal. It returns nil if the hold was good until now.
func (l *Lease) Stop() error {
	l.mu.Lock()
	l.holder = nil
	if l.expired() {
		if err := l.finish(errExpired); errors.Is(err, errs.ErrLost) {
			return err
		}
		return errExpired
	}
	if err := l.finish(errs.ErrNotHeld); errors.Is(err, errs.ErrLost) {
		return err
	}
	return nil
}

// finish ends the lease unless it has ended, unlocks, and returns why it ended.
func (l *Lease) finish(err error) error {
	if earlier := l.err; earlier != nil {
		l.mu.Unlock()
		return earlier
	}
	holder, tracker, overdue := l.holder, l.tracker, l.deadline
	l.err, l.holder, l.tracker = err, nil, nil
	l.timer.Stop()
	l.mu.Unlock()

	if holder != nil {
		holder.LeaseEnded(err)
	}
	if tracker != nil {
		tracker.Close()
		l.keeper.tracked.Add(-1)
	}
	l.keeper.forget(l)
	if errors.Is(err, errs.ErrLost) {
		// A fixed TTL is often left to run out on purpose.
		if l.renewed || time.Now().Before(overdue) {
			l.keeper.log.Warn("rcoord: hold lost", "key", l.claim.Key, "error", err)
		}
		l.keeper.sink.Emit(context.Background(), event.Lost, l.claim.Primitive, l.claim.Key, time.Now(), err)
	}
	return err
}

// Extend gives a fixed lease d from now. Redis keeps the name taken for at least keep.
func (l *Lease) Extend(ctx context.Context, d, keep time.Duration) error {
	l.extending.Lock()
	defer l.extending.Unlock()
	if err := l.Err(); err != nil {
		return err
	}
	if err := errs.Ended(ctx); err != nil {
		return err
	}
	// Redis may shorten the hold without our ever hearing so.
	l.mu.Lock()
	if shorter := Deadline(store.Validity{Since: time.Now(), TTL: d.Truncate(time.Millisecond)}); shorter.Before(l.deadline) {
		l.deadline = shorter
		l.arm()
	}
	l.mu.Unlock()
	v, err := l.claim.Extend(ctx, max(d, keep))
	if errors.Is(err, errs.ErrLost) {
		return l.Lose(ErrRemoved)
	} else if err != nil {
		return err
	}
	v.TTL = min(v.TTL, d)
	return l.prolong(v)
}

// prolong takes in a TTL that Redis has reported.
func (l *Lease) prolong(v store.Validity) error {
	l.mu.Lock()
	if l.err != nil || l.expired() {
		return l.finish(errExpired)
	}
	defer l.mu.Unlock()
	if deadline := Deadline(v); deadline.After(l.deadline) {
		l.deadline = deadline
	}
	if l.renewed {
		l.renewAt, l.claimed, l.failing = v.Since.Add(l.ttl/3), false, false
	}
	l.arm()
	return nil
}

func (l *Lease) next() time.Duration {
	next := l.deadline
	for _, at := range [...]time.Time{l.renewAt, l.trackAt} {
		if !at.IsZero() && at.Before(next) {
			next = at
		}
	}
	return time.Until(next)
}

func (l *Lease) arm() {
	if l.err == nil {
		l.timer.Reset(l.next())
	}
}

func (l *Lease) tick() {
	l.mu.Lock()
	now := time.Now()
	if l.err != nil || !now.Before(l.deadline) {
		_ = l.finish(errExpired)
		return
	}
	if !l.trackAt.IsZero() && !now.Before(l.trackAt) {
		if l.trackAt = (time.Time{}); l.keeper.hub.Tracks() && l.keeper.tracked.Load() < maxTracked {
			l.keeper.tracked.Add(1)
			l.tracker = l.keeper.hub.Listen(l.claim.Intact(), l.tracked)
		}
	}
	due := !l.renewAt.IsZero() && !now.Before(l.renewAt)
	if due {
		// If this attempt hangs, the next goes out beside it, perhaps on a better connection.
		l.renewAt = now.Add(min(l.ttl/6, script.Attempt/2))
	}
	l.arm()
	l.mu.Unlock()
	if due && l.keeper.tasks.Enter() {
		defer l.keeper.tasks.Leave()
		l.renew()
	}
}

func (l *Lease) renew() {
	began := time.Now()
	v, err := l.claim.Renew(l.keeper.tasks.Context(), l.ttl, l.count.Load())
	switch {
	case err == nil:
		v.TTL = min(v.TTL, l.ttl)
		_ = l.prolong(v)
		return
	case errors.Is(err, errs.ErrLost):
		_ = l.Lose(ErrRemoved)
		return
	}
	l.mu.Lock()
	ended, first := l.err != nil, !l.failing
	if retry := time.Now().Add(min(l.ttl/20, 250*time.Millisecond)); retry.Before(l.renewAt) {
		l.renewAt = retry
	}
	l.failing = true
	l.arm()
	l.mu.Unlock()
	if ended {
		return
	}
	if first {
		l.keeper.log.Warn("rcoord: renewal failed, retrying", "key", l.claim.Key, "error", err)
	}
	l.keeper.sink.Emit(context.Background(), event.RenewalFailed, l.claim.Primitive, l.claim.Key, began, err)
}

// tracked asks Redis about the hold when the key looks different. The tracked answer itself
// decides nothing: it may come from a deposed primary.
func (l *Lease) tracked(ev hub.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ev.Signal != hub.Up || ev.Payload == l.seen || l.err != nil {
		return
	}
	l.seen = ev.Payload
	l.keeper.tasks.Go(func() {
		if _, err := l.claim.Renew(l.keeper.tasks.Context(), 0, 0); errors.Is(err, errs.ErrLost) {
			_ = l.Lose(ErrRemoved)
		}
	})
}
