package engine

import (
	"context"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/listen"
	"github.com/rcoord/rcoord/internal/sender"
)

// A holder asks this often whether it is wanted: while it would hear of arrivals, for those that
// leave no trace where it listens; and while it would not.
const askHearing, askDeaf = time.Second, 250 * time.Millisecond

// waiterWatcher finds out for a grant's holder that somebody waits. Local waiters need no way of their
// own: they are in Redis's queue by the end of a turn.
type waiterWatcher struct {
	grant   *Grant
	wanted  context.Context
	found   context.CancelFunc
	timer   timer
	asking  *Op
	again   bool // something was heard while it was asking
	hearing bool
	untrack func()
	over    bool
}

// Wanted returns a ctx that ends once somebody waits for the lock, while the grant lasts. The grant
// must be pinned.
func (g *Grant) Wanted() context.Context {
	e := g.engine
	now := e.lock()
	defer e.unlock(now)
	if g.waiterWatcher != nil {
		return g.waiterWatcher.wanted
	}
	l := &waiterWatcher{grant: g}
	l.wanted, l.found = context.WithCancel(context.Background())
	l.timer.Value, g.waiterWatcher = l, l
	if l.over = g.check(now) != nil; l.over {
		return l.wanted
	}
	if e.ports.Tracks() && e.tracked < maxTracked {
		e.tracked++
		l.untrack = e.ports.Listen(g.Claim().Arrivals(), l.hear)
	}
	l.tick(now)
	return l.wanted
}

func (l *waiterWatcher) tick(now time.Time) {
	if l.again = l.asking != nil; l.again {
		return
	}
	g := l.grant
	l.timer.Remove()
	l.asking = g.engine.request(g.Claim().Wanted(now.Sub(g.began)), "", l.answered)
}

func (l *waiterWatcher) answered(now time.Time, r sender.Reply, err error) {
	switch l.asking = nil; {
	case l.over:
	case err == nil && r.Int > 0:
		l.stop(now)
		l.found()
	case err == nil && l.again:
		l.tick(now)
	case err != nil || l.hearing:
		l.grant.engine.timers.Set(&l.timer, now.Add(askHearing))
	default:
		l.grant.engine.timers.Set(&l.timer, now.Add(askDeaf))
	}
}

func (l *waiterWatcher) hear(ev listen.Event) {
	e := l.grant.engine
	now := e.lock()
	defer e.unlock(now)
	if l.over || ev.Signal == listen.Message {
		return // A probe follows each touch.
	}
	if l.hearing = ev.Signal == listen.Up; l.hearing && ev.Payload != "0" {
		l.tick(now)
	}
}

// stop does nothing on a nil lookout.
func (l *waiterWatcher) stop(now time.Time) {
	if l == nil || l.over {
		return
	}
	l.over = true
	l.timer.Remove()
	if l.untrack != nil {
		l.untrack()
		l.grant.engine.tracked--
	}
	if l.asking != nil {
		l.asking.cancel(now, errs.ErrNotHeld)
	}
}
