package wait

import (
	"fmt"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/timeheap"
)

// askLimit is for how long after units may have been taken the queue goes on asking about them in
// an outage. It is less than store.ResendWindow, so that the last step has time to arrive.
const askLimit = store.ResendWindow - 2*store.HandOffTTL

var (
	errForgotten = fmt.Errorf("%w: Redis was out of reach for longer than it remembers a request", errs.ErrUnavailable)
	// errMaybeSpent is the error of a waiter that may have had units, which Redis no longer remembers.
	errMaybeSpent = errs.Both(errForgotten, errs.ErrUnknownOutcome)
)

// counter has the extra state and rules of a queue whose grants use up units that no lease brings
// back. It is nil for the other kinds. Its methods then do nothing, and its checks pass.
//
// When Redis takes units for a ticket, it records the ticket's owner. While it remembers that, a repeated
// join or a check finds the same grant and takes nothing more, and a leave gives the units back.
// Three limits follow from each other. Redis remembers for 120 s. A request may take 60 s to arrive, so
// the client relies on that memory for 60 s (store.ResendWindow). In an outage it stops asking after 54 s
// (askLimit), so that its last step still leaves in time.
//
// # When units are given back
//
// Units go back only by a leave. The queue sends one for each ticket that is given up while Redis
// may have it (Queue.abandon), and for each grant that its caller cannot use (Queue.EndHold with
// RemoveHold). It sends the leave in the background, and again until Redis has taken it. Shutdown waits
// for that (Queue.MayOweUnits), and Close waits for a moment. The units stay taken if the process ends
// or the client closes first, if Redis has forgotten the owner by then, or if the queue drops the leave
// (Queue.resendLeaves). So the count can end too low, but never too high.
//
// # When units may have been taken unheard
//
// The client may not know of a grant in two cases, and keeps a time for each:
//
//   - A step may have run although no reply came (sinceUnansweredStep).
//   - A step that was answered may have granted a ticket that it did not name (sinceUncheckedTickets). Any
//     step can grant all the client's tickets, but only a message tells of the others, and that can be lost.
//
// An outage and its end turn one case into the other, and the earlier time is always kept. For example,
// ticket A waits. At 0 s a step that names only ticket B is answered, so A is unchecked since 0 s. At 1 s
// the heartbeat that would check A fails, so the outage hides a grant since 0 s. At 30 s a step that
// has only leaves is answered, so A is again unchecked since 0 s. At 31 s a heartbeat finds A still
// waiting, and both times are zero.
//
// # When the error matches ErrUnknownOutcome
//
//   - A wait ends without a refusal to report, as in an outage, at Close, or by a cancellation before
//     the first reply, and a step is in flight or the outage hides a possible grant
//     (addUnknownOutcome). The leave is sent, but may not get through.
//   - A try is refused, but an earlier copy of it may still arrive (addUnknownOutcomeToTry).
//   - A possible grant is so old that Redis may have forgotten it. Asking again could take a second
//     share, so the waiter fails instead (isAboutToBeForgotten, checkResend, checkNewTicket). If Redis
//     has forgotten, no leave can give those units back.
//
// A waiter that gives up behind others before an outage shows gets plain ErrNotAcquired. If it had
// just been granted, its leave gives the units back.
type counter struct {
	queue *Queue
	// sinceUnansweredStep is from when the current outage may hide a grant, or zero if it can hide none.
	sinceUnansweredStep time.Time
	// sinceUncheckedTickets is from when a step that was answered may have granted a ticket without naming it.
	// It is zero if the last reply showed that the first ticket, and so every ticket, still waits.
	sinceUncheckedTickets time.Time
}

// newCounter returns nil unless the queue's kind spends units.
func newCounter(q *Queue) *counter {
	if !q.object.Spends {
		return nil
	}
	return &counter{queue: q}
}

// reset is for a queue that is resting, and so has no ticket left that may have had units.
func (c *counter) reset() {
	if c != nil {
		*c = counter{queue: c.queue}
	}
}

// earliestUnheardGrant returns from when a ticket may have had units without the client's knowing,
// for either reason. It returns zero if no ticket can have had any.
func (c *counter) earliestUnheardGrant() time.Time {
	first := c.queue.firstRefused()
	if first == nil || c.sinceUncheckedTickets.IsZero() {
		return c.sinceUnansweredStep
	}
	// Tickets are granted in order, so none was granted before the first was last found waiting.
	sinceUncheckedTickets := c.sinceUncheckedTickets
	if first.earliestGrant.After(sinceUncheckedTickets) {
		sinceUncheckedTickets = first.earliestGrant
	}
	return timeheap.Earlier(c.sinceUnansweredStep, sinceUncheckedTickets)
}

// noteUnansweredCopy takes in that a copy of the step may have run without a reply.
func (c *counter) noteUnansweredCopy() {
	if c != nil && c.sinceUnansweredStep.IsZero() {
		c.sinceUnansweredStep = c.queue.step.began
	}
}

// noteFailure takes in that the step has failed.
func (c *counter) noteFailure(r StepResult) {
	if c == nil {
		return
	}
	// No heartbeat can find an unnamed grant now, so the outage hides that too.
	c.sinceUnansweredStep = c.earliestUnheardGrant()
	c.sinceUncheckedTickets = time.Time{}

	if r.MaybeRan {
		// The units that a leave gives back have to reach the replica. If this leave ran, the next one
		// finds nothing to do, so it needs a tombstone as a write for the replica to acknowledge.
		for _, t := range c.queue.step.leaves {
			t.leaveNeedsTombstone = true
		}
	}
}

// beforeAnswers takes in that the step has a reply, which ends the outage. The grants that the
// outage hid stay unknown for the tickets that the reply does not name.
func (c *counter) beforeAnswers() {
	if c == nil {
		return
	}
	c.sinceUncheckedTickets = c.earliestUnheardGrant()
	c.sinceUnansweredStep = time.Time{}
}

// afterAnswers notes whether the reply has left any ticket that may have been granted unheard.
func (c *counter) afterAnswers(r StepResult) {
	if c == nil {
		return
	}
	first := c.queue.firstRefused()
	allFoundWaiting := first == nil || !first.earliestGrant.Before(r.Sent)
	if allFoundWaiting {
		c.sinceUncheckedTickets = time.Time{}
	} else {
		c.sinceUncheckedTickets = timeheap.Earlier(c.sinceUncheckedTickets, c.queue.step.began)
	}
}

// addUnknownOutcome adds ErrUnknownOutcome to a waiter's error if a step is in flight, or if an
// outage may hide a grant. The queue tries to give the units back, but cannot promise to.
func (c *counter) addUnknownOutcome(err error) error {
	if c == nil {
		return err
	}
	if c.queue.inFlight || !c.sinceUnansweredStep.IsZero() {
		return errs.Both(err, errs.ErrUnknownOutcome)
	}
	return err
}

// addUnknownOutcomeToTry adds ErrUnknownOutcome to the refusal of a try if an earlier copy of the
// try may still arrive and take units.
func (c *counter) addUnknownOutcomeToTry(err error, t *Ticket) error {
	if c != nil && t.joinUnanswered {
		return errs.Both(err, errs.ErrUnknownOutcome)
	}
	return err
}

// isAboutToBeForgotten reports whether the outage has hidden a possible grant for so long that
// Redis may have forgotten it when the next step arrives.
func (c *counter) isAboutToBeForgotten(now time.Time) bool {
	return c != nil && isOlderThan(askLimit, c.sinceUnansweredStep, now)
}

// failWaiters fails every waiter, because isAboutToBeForgotten. The waiters that enter later have
// no part in what the outage has hidden until now.
func (c *counter) failWaiters(now time.Time) {
	c.queue.Fail(now, errForgotten) // Fail adds ErrUnknownOutcome, since sinceUnansweredStep is still set.
	c.sinceUnansweredStep = time.Time{}
}

// checkResend fails if an unsent ticket's join must not be sent again, because Redis may have
// granted an earlier copy and forgotten that. This happens if the process was paused in an outage.
func (c *counter) checkResend(now time.Time, t *Ticket) error {
	if c != nil && t.joinUnanswered && now.Sub(t.earliestGrant) > store.ResendWindow {
		return errMaybeSpent
	}
	return nil
}

// checkNewTicket fails if waiters must not join again after Redis has said that it does not have
// their ticket, because it may have granted the ticket and forgotten that. This happens if the
// process was paused. It is to be called between beforeAnswers and afterAnswers.
func (c *counter) checkNewTicket(now time.Time) error {
	if c != nil && isOlderThan(store.ResendWindow, c.sinceUncheckedTickets, now) {
		return errMaybeSpent
	}
	return nil
}

// mustNotTakeUnits reports whether the step being planned leaves some leaves for later. It would otherwise
// take units for tickets that have no waiter, and the process could exit before their leaves are sent.
func (c *counter) mustNotTakeUnits() bool { return c != nil && len(c.queue.leaves) > 0 }

// MayOweUnits reports whether a leave that may give units back has yet to succeed. After an outage of
// store.ResendWindow it reports false, since Redis can no longer be relied on to remember the units.
func (q *Queue) MayOweUnits(now time.Time) bool {
	if q.counter == nil || isOlderThan(store.ResendWindow, q.outage.beganAt, now) {
		return false
	}
	leavesInFlight := q.inFlight && len(q.step.leaves) > 0
	return leavesInFlight || len(q.leaves) > 0
}

// isOlderThan reports whether since is set, and more than age before now.
func isOlderThan(age time.Duration, since, now time.Time) bool {
	return !since.IsZero() && now.Sub(since) > age
}
