package engine

import (
	"cmp"
	"errors"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/wait"
)

// date fills in until when the answers about others' runs were true, for a step that left at sent.
func date(answers []store.Answer, sent time.Time) {
	for _, a := range answers {
		if run := a.Run; run != nil {
			run.AsOf = sent.Add(-run.Age)
		}
	}
}

// share ends the call with another caller's run, unless that may be older than the call: a
// result that has been forgotten since, or an outcome that the caller did not wait for.
func (a *Acquisition) share(now time.Time, run *store.SharedRun) {
	if !a.began.After(run.AsOf) {
		a.finishWith(Acquired{Shared: run}, nil)
		return
	}
	a.waiter.Terms.Condition.SkipOutcome = run.Outcome
	a.waiter.Spent = 0 // Redis has answered since.
	a.waiter.Trying = a.waiter.Trying || a.late()
	a.enter(now)
}

// Keep is Release for the grant of a store.Once whose work has succeeded.
//
// A result that is not stored means work that is done twice. So the result is offered even if the
// grant is lost, since Redis may still have the run. If Redis cannot be told now, the result is
// offered again in the background for as long as the lease stands, and Shutdown waits for that.
func (g *Grant) Keep(result store.Result, keep time.Duration, done func(error)) {
	e := g.engine
	now := e.lock()
	defer e.unlock(now)
	lost := g.lost(now)
	if errors.Is(lost, errRemoved) {
		e.vacate(now, g.ticket, wait.Remove)
		done(lost)
		return
	}
	r := g.Claim().Keep(result, keep, g.ticket.GrantedAt()).AsCleanup()
	e.request(r, "", func(now time.Time, reply sender.Reply, err error) {
		again := g.resultAnswered(now, r, err)
		if again {
			reply.MaybeRan = true
		}
		done(cmp.Or(lost, finishError(reply, err)))
	})
	g.end(now, errs.ErrNotHeld)
}

// resultAnswered takes in how Keep's request has ended, and reports whether it will be sent again.
func (g *Grant) resultAnswered(now time.Time, r store.Request, err error) (again bool) {
	e := g.engine
	if !errors.Is(err, errs.ErrUnavailable) || e.phase == closed || g.lease.Expired(now) {
		g.vacateRun(now, err)
		return false
	}
	// The pause counts as a release on its way, so that Shutdown and Close wait for the next try.
	e.ops++
	e.releases++
	e.later(now, func(time.Time) {
		e.ops--
		e.releases--
		e.request(r, "", func(now time.Time, _ sender.Reply, err error) { g.resultAnswered(now, r, err) })
	})
	return true
}

// Fail is Release for the grant of a store.Once whose work has failed. Those who waited get text.
func (g *Grant) Fail(text string, done func(error)) {
	e := g.engine
	now := e.lock()
	defer e.unlock(now)
	lost := g.lost(now)
	if lost != nil {
		e.vacate(now, g.ticket, wait.Remove)
		done(lost)
		return
	}
	e.request(g.Claim().Fail(text).AsCleanup(), "", func(now time.Time, reply sender.Reply, err error) {
		g.vacateRun(now, err)
		done(finishError(reply, err))
	})
	g.end(now, errs.ErrNotHeld)
}

// vacateRun follows the last request to end a run. If that failed, the run is given up in the background.
func (g *Grant) vacateRun(now time.Time, err error) {
	if err == nil {
		g.engine.vacate(now, g.ticket, wait.Gone)
	} else {
		g.engine.vacate(now, g.ticket, wait.Remove)
	}
}

// finishError returns what the runner is told of its request to end a run.
func finishError(reply sender.Reply, err error) error {
	switch {
	case err == nil:
		return found(reply)
	case reply.MaybeRan:
		return errs.Both(errs.ErrUnknownOutcome, err)
	}
	return err
}

// Stopped reports whether Stop or Close has been called.
func (e *Engine) Stopped() bool {
	defer e.unlock(e.lock())
	return e.phase != running
}
