package engine

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/wait"
)

// Stop fails the waiters and later acquires with ErrClosed, and tells the holders the same. Their
// holds are renewed until they release them. The acquires of a ronce function go on.
func (e *Engine) Stop() {
	now := e.lock()
	defer e.unlock(now)
	e.stop(now)
}

func (e *Engine) stop(now time.Time) {
	e.phase = max(e.phase, stopping)
	e.stopAdmissions()
	for _, n := range slices.SortedFunc(maps.Values(e.names), func(a, b *name) int { return cmp.Compare(a.serial, b.serial) }) {
		n.queue.FailUnless(now, errs.ErrClosed, func(terms wait.Terms) bool { return e.serves(terms.InRun) })
		n.advance(now)
	}
	for t := range e.timers.All() {
		if g, ok := t.(*Grant); ok {
			g.tell(errs.ErrClosed)
		}
	}
}

// serves reports whether an acquire may go on. inRun says that its caller is a ronce function. Shutdown
// waits for that, and refusing it a lock would leave its work half done, for the next caller to repeat.
func (e *Engine) serves(inRun bool) bool {
	return e.phase == running || e.phase == stopping && inRun
}

// Close is Stop that also ends every grant, and frees none. The code under a hold may need a whole
// lease to wind down, so one that has only a hand-off TTL is raised first.
func (e *Engine) Close() {
	now := e.lock()
	defer e.unlock(now)
	e.phase = closed
	e.stop(now)
	e.cancelConfirming(now)
	for _, t := range slices.Collect(e.timers.All()) {
		g, ok := t.(*Grant)
		if !ok || g.check(now) != nil {
			continue
		}
		e.abandoned.Store(true)
		if g.end(now, errs.ErrClosed); g.lease.HandOff() {
			e.request(g.Claim().Renew(g.terms.TTL, g.count.Load()), "", func(now time.Time, r sender.Reply, err error) {
				if err == nil && r.Int >= 0 {
					g.lease.Prolong(now, validity(r)) // For Release, which tells a late call from a loss.
				}
			})
		}
	}
}

// cancelConfirming fails the acquires that have a grant and wait for a replica to have it too.
// A slow replica would otherwise keep them from giving the grant back before Close returns.
func (e *Engine) cancelConfirming(now time.Time) {
	var all []*Acquisition
	for place := e.confirming.Front(); place != nil; place = place.Next() {
		a, _ := place.Value.(*Acquisition)
		all = append(all, a)
	}
	for _, a := range all {
		if a.waitsForReplicas() {
			a.cancel(now, errs.ErrClosed, errs.ErrClosed)
		}
	}
}

// WhenQuiet has fn called once no grant is left, and Redis has been told everything.
func (e *Engine) WhenQuiet(fn func()) {
	defer e.unlock(e.lock())
	e.onQuiet = append(e.onQuiet, fn)
}

// WhenReleased has fn called once no grant is left, and no release is on its way. The error is
// ErrClosed if it was Close that ended one.
func (e *Engine) WhenReleased(fn func(error)) {
	defer e.unlock(e.lock())
	e.onReleased = append(e.onReleased, func() {
		var err error
		if e.abandoned.Load() {
			err = errs.ErrClosed
		}
		fn(err)
	})
}

func (e *Engine) released() bool { return e.grants == 0 && e.releases == 0 }

func (e *Engine) quiet() bool { return e.grants == 0 && e.ops == 0 && len(e.names) == 0 }
