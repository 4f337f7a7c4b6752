package engine

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/lease"
	"github.com/rcoord/rcoord/internal/listen"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/timeheap"
	"github.com/rcoord/rcoord/internal/wait"
)

// maxTracked bounds the holds that a client watches, since each renewal of one costs a second
// read. The others learn of a removal from their next request.
const maxTracked = 4096

var (
	errExpired = fmt.Errorf("%w: its lease ran out", errs.ErrLost)
	errTooLong = fmt.Errorf("%w: it has lasted as long as WithMaxHold allows", errs.ErrLost)
	errRemoved = fmt.Errorf("%w: Redis no longer has it", errs.ErrLost)
)

// Grant is a client's ownership of a name in Redis. During a turn it serves several local
// holders, one after another.
type Grant struct {
	engine        *Engine
	ticket        *wait.Ticket
	terms         wait.Terms
	waited        bool
	until         atomic.Int64 // how long after the engine's epoch it is good for; 0 once it has ended
	count         atomic.Int64
	pinned        atomic.Bool
	timer         timer
	lease         lease.Lease
	began         time.Time
	ended         func(error) // tells the holder
	err           error       // why it has ended
	asking        *sender.Call
	failing       bool
	untrack       func()
	seen          string         // the tracker's last answer
	waiterWatcher *waiterWatcher // nil unless the holder has asked whether it is wanted

	watchers map[*endWatcher]struct{} // see AfterEnd

	// For a grant that never gets a holder.
	unknownOutcome error               // ErrUnknownOutcome if no lease would undo it
	giveBack       func(now time.Time) // makes good the token that it cost, if any
}

func (e *Engine) newGrant(now time.Time, w *wait.Waiter, l lease.Lease) *Grant {
	g := &Grant{engine: e, ticket: w.Ticket, terms: w.Terms, waited: w.Waited, lease: l, began: now, seen: w.Ticket.Claim.Owner}
	g.timer.Value = g
	g.count.Store(1)
	e.grants++
	g.arm()
	return g
}

// Claim returns what the grant owns.
func (g *Grant) Claim() *store.Claim { return &g.ticket.Claim }

// Terms returns what the grant was asked for with.
func (g *Grant) Terms() wait.Terms { return g.terms }

// Renewed reports whether the lease is renewed, rather than fixed.
func (g *Grant) Renewed() bool { return g.terms.Renewed }

// Waited reports whether somebody else was in the way.
func (g *Grant) Waited() bool { return g.waited }

// SetCount sets the hold count that the next renewal writes.
func (g *Grant) SetCount(n int) { g.count.Store(int64(n)) }

// Pin keeps the grant from being passed on, so that the next holder is another owner, whom
// this holder's late requests cannot pass for.
func (g *Grant) Pin() { g.pinned.Store(true) }

// Bind has ended called, once, if the grant ends other than by its holder's doing. It fails if
// the grant has ended, which then has to be released unused.
func (g *Grant) Bind(ended func(error)) error {
	now := g.engine.lock()
	defer g.engine.unlock(now)
	switch {
	case g.check(now) != nil:
		return errs.Both(g.err, g.unknownOutcome)
	case !g.engine.serves(g.terms.InRun):
		return errs.Both(errs.ErrClosed, g.unknownOutcome)
	}
	g.ended = ended
	if g.engine.phase == stopping {
		g.tell(errs.ErrClosed) // Stop has told the holders that there were then.
	}
	return nil
}

// Err returns why the grant has ended, or nil. It reads the clock, because a process that has
// been paused may get here before the timer does. One that Close has ended is lost with its lease.
func (g *Grant) Err() error {
	if e := g.engine; e.ports.Since(e.epoch) < time.Duration(g.until.Load()) {
		return nil
	}
	now := g.engine.lock()
	defer g.engine.unlock(now)
	if errors.Is(g.check(now), errs.ErrClosed) && g.lease.Expired(now) {
		return errExpired
	}
	return g.err
}

// AwaitedByShutdown reports whether Shutdown has begun, and has yet to close the client.
func (g *Grant) AwaitedByShutdown() bool {
	now := g.engine.lock()
	defer g.engine.unlock(now)
	return g.engine.phase == stopping
}

func (g *Grant) check(now time.Time) error {
	switch {
	case g.lease.Expired(now):
		g.end(now, errExpired)
	case g.terms.MaxHold > 0 && now.Sub(g.began) >= g.terms.MaxHold:
		g.end(now, errTooLong)
	}
	return g.err
}

func (g *Grant) arm() {
	next, until := g.lease.Next(), g.lease.Deadline()
	if g.terms.MaxHold > 0 {
		until = timeheap.Earlier(until, g.began.Add(g.terms.MaxHold))
	}
	g.until.Store(int64(until.Sub(g.engine.epoch)))
	g.engine.timers.Set(&g.timer, timeheap.Earlier(next, until))
}

// end stops keeping the grant, and tells its holder.
func (g *Grant) end(now time.Time, err error) {
	if g.err != nil {
		return
	}
	e := g.engine
	g.err = err
	g.until.Store(0)
	g.timer.Remove()
	e.grants--
	g.tell(err)
	g.tellWatchers(err)
	g.waiterWatcher.stop(now)
	if g.asking != nil {
		e.ports.Cancel(g.asking, false)
	}
	if g.untrack != nil {
		g.untrack()
		e.tracked--
	}
	if e.endTurn(now, g.ticket); errors.Is(err, errs.ErrLost) {
		// A fixed TTL is often left to run out on purpose.
		if g.terms.Renewed || !g.lease.Expired(now) {
			e.warn(now, "rcoord: hold lost", "key", g.Claim().Key, "error", err)
		}
		e.emit(Event{Type: EventLost, Primitive: g.Claim().Primitive, Key: g.Claim().Key, Err: err})
	}
}

// tell comes before anything that a logger or an observer could delay.
func (g *Grant) tell(err error) {
	if ended := g.ended; ended != nil {
		g.ended = nil
		g.engine.first = append(g.engine.first, func() { ended(err) })
	}
}

func (g *Grant) tick(now time.Time) {
	if g.check(now) != nil {
		return
	}
	e := g.engine
	switch g.lease.Tick(now) {
	case lease.Track:
		if e.endTurn(now, g.ticket); e.ports.Tracks() && e.tracked < maxTracked {
			e.tracked++
			g.untrack = e.ports.Listen(g.Claim().Intact(), g.tracked)
		}
	case lease.Renew:
		g.ask(now, g.terms.TTL)
	case lease.Look:
		g.ask(now, 0)
	}
	g.arm()
}

// ask sends a renewal, or with a ttl of 0 a look.
func (g *Grant) ask(began time.Time, ttl time.Duration) {
	e, claim := g.engine, g.Claim()
	g.asking = &sender.Call{Request: claim.Renew(ttl, g.count.Load()), Until: g.lease.Deadline(), Done: func(r sender.Reply, err error) {
		now := e.lock()
		defer e.unlock(now)
		switch g.asking = nil; {
		case g.check(now) != nil:
			return
		case err != nil:
			if g.lease.Failed(now); !g.failing {
				e.warn(now, "rcoord: renewal failed, retrying", "key", claim.Key, "error", err)
			}
			e.emit(Event{Type: EventRenewalFailed, Primitive: claim.Primitive, Key: claim.Key, Duration: now.Sub(began), Err: err})
		case r.Int < 0:
			g.end(now, errRemoved)
			return
		default:
			g.lease.Answered(now, validity(r))
		}
		g.failing = err != nil
		g.arm()
	}}
	e.ports.Submit(g.asking)
}

// tracked has Redis asked about the hold when the key looks different. The tracked answer itself
// decides nothing: it may come from a deposed primary.
func (g *Grant) tracked(ev listen.Event) {
	now := g.engine.lock()
	defer g.engine.unlock(now)
	if ev.Signal == listen.Up && ev.Payload != g.seen && g.err == nil {
		g.seen = ev.Payload
		g.lease.Suspect(now)
		g.arm()
	}
}

// Lose ends the grant as if Redis had said that it no longer has it.
func (g *Grant) Lose() {
	now := g.engine.lock()
	defer g.engine.unlock(now)
	g.end(now, errRemoved)
}

// Request sends a request about the grant's claim. The error is ErrLost only if Redis says that
// the claim is not held, and so did nothing.
func (g *Grant) Request(r store.Request, done func(sender.Reply, error)) *Op {
	defer g.engine.unlock(g.engine.lock())
	return g.request(r, "", func(_ time.Time, r sender.Reply, err error) { done(r, err) })
}

func (g *Grant) request(r store.Request, slot string, done func(time.Time, sender.Reply, error)) *Op {
	return g.engine.request(r, slot, func(now time.Time, r sender.Reply, err error) {
		if err == nil && r.Int < 0 {
			err = errRemoved
			g.end(now, err)
		}
		done(now, r, err)
	})
}

// keep returns what is left of the minimum hold, rounded up to Redis's milliseconds.
func (g *Grant) keep(now time.Time) time.Duration {
	if left := g.terms.MinHold - now.Sub(g.began); g.terms.MinHold > 0 && left > 0 {
		return left + time.Millisecond
	}
	return 0
}

// Extend gives a fixed lease d from now, and leaves the minimum hold as it is. Calls must not overlap.
func (g *Grant) Extend(d time.Duration, done func(error)) *Op {
	now := g.engine.lock()
	defer g.engine.unlock(now)
	if err := g.check(now); err != nil {
		done(err)
		return nil
	}
	g.lease.Shorten(now, d)
	g.arm()
	// In a slot of its own, a late copy cannot undo the next.
	return g.request(g.Claim().Extend(max(d, g.keep(now))), g.Claim().Owner, func(now time.Time, r sender.Reply, err error) {
		if err == nil {
			err = g.check(now)
		}
		if err == nil {
			g.lease.Prolong(now, lease.Validity{Since: r.Sent, TTL: min(r.Millis(), d)})
			g.arm()
		}
		done(err)
	})
}
