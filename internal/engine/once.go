package engine

import (
	"errors"
	"time"

	"github.com/rcoord/rcoord/internal/conn"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/wait"
)

// date fills in until when the answers about others' runs were true, for a step that left at sent.
func date(answers []store.Answer, sent time.Time) {
	for _, a := range answers {
		if ran, ok := errors.AsType[*store.RanError](a.Err); ok {
			ran.AsOf = sent.Add(-ran.Age)
		}
	}
}

// rejected ends the call with err, unless that tells of a run and may be older than the call: a
// result that has been forgotten since, or a failure that the caller did not wait for.
func (a *Acquisition) rejected(now time.Time, err error) {
	ran, ok := errors.AsType[*store.RanError](err)
	if !ok || !a.began.After(ran.AsOf) {
		a.finish(nil, err)
		return
	}
	a.waiter.Terms.Detail = ran.Failure
	a.waiter.Trying = a.waiter.Trying || a.late()
	a.enter(now)
}

// Finish is Release for the grant of a store.Once, by its claim's Keep or Fail. If Redis cannot be
// told now, the run is given up in the background; but a result is first offered again for as long
// as the lease stands, since the work would otherwise be done twice.
func (g *Grant) Finish(r store.Request, result bool, done func(error)) {
	e := g.engine
	now := e.lock()
	defer e.unlock(now)
	if err := g.lost(now); err != nil {
		e.vacate(now, g.ticket, wait.Remove)
		done(err)
		return
	}
	op := &Op{engine: e, call: conn.Call{Request: r.AsCleanup()}, done: func(now time.Time, reply conn.Reply, err error) {
		switch again := g.finished(now, r, result, err); {
		case err == nil:
			err = found(reply)
		case again || reply.MaybeRan:
			err = errs.Both(errs.ErrUnknownOutcome, err)
		}
		done(err)
	}}
	op.submit()
	g.end(now, errs.ErrNotHeld)
}

// finished takes in how Finish's request has ended, and reports whether it will be sent again.
func (g *Grant) finished(now time.Time, r store.Request, result bool, err error) bool {
	switch e := g.engine; {
	case err == nil:
		e.vacate(now, g.ticket, wait.Gone)
	case !result || !errors.Is(err, errs.ErrUnavailable) || e.phase == closed || g.lease.Expired(now):
		e.vacate(now, g.ticket, wait.Remove)
	default:
		e.later(now, func(time.Time) {
			e.request(r, "", func(now time.Time, _ conn.Reply, err error) { g.finished(now, r, result, err) })
		})
		return true
	}
	return false
}
