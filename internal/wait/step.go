package wait

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/timeheap"
)

const (
	// maxMoves bounds the joins, checks and leaves of one step, each, and so the time for which
	// a step holds up the server.
	maxMoves = 128
	maxPause = 250 * time.Millisecond
	// slowPause separates the steps of a queue that has had only leaves to send for a whole Window.
	slowPause = 10 * time.Second
	// deniedFor is how long waiters ride out an ACL that refuses them.
	deniedFor = 30 * time.Second
	// fairTry is how long a newcomer must have waited for a step's failure to be its own.
	fairTry = 200 * time.Millisecond
)

var errForgotten = fmt.Errorf("%w: Redis was out of reach for longer than it remembers a request", errs.ErrUnavailable)

// errMaybeSpent is the error of a waiter who may have had units, which Redis no longer remembers.
// Asking again could take a second share.
var errMaybeSpent = errs.Both(errForgotten, errs.ErrUnknownOutcome)

// step is the latest request of a queue.
type step struct {
	began   time.Time
	left    []*Ticket
	asked   []*Ticket // the checks, and then the joins and tries
	checks  int
	early   []store.News // the grants that overtook its answer
	touched bool         // a foreign holder did something while it was in flight
	atHead  bool         // the queue was told meanwhile that it is at the head
}

// Asked returns how many answers the step in flight needs.
func (q *Queue) Asked() int { return len(q.step.asked) }

// Unwanted reports whether the step in flight need not be sent after all.
func (q *Queue) Unwanted() bool { return q.inFlight && q.live == 0 && len(q.step.left) == 0 }

// Withdrawn takes in that an Unwanted step will not be sent. That says nothing about Redis.
func (q *Queue) Withdrawn() {
	q.inFlight = false
	q.spareLeaves()
	q.leaves = slices.DeleteFunc(q.leaves, func(t *Ticket) bool { return t.state == done })
}

// spareLeaves ends the tickets that were given up while in a step that did not run.
func (q *Queue) spareLeaves() {
	for _, t := range q.step.asked[q.step.checks:] {
		if t.state == leaving && !t.maybeSent {
			t.state = done
		}
	}
}

// plan gathers what the queue has to say.
func (q *Queue) plan(now time.Time) store.Request {
	q.step = step{began: now, asked: q.step.asked[:0]}
	s, moves := &q.step, make([]store.Move, 0, 2)
	move := func(verb store.Verb, t *Ticket) {
		moves = append(moves, store.Move{Verb: verb, Owner: t.Claim.Owner, TTL: t.ttl, Weight: t.Claim.Weight, Condition: t.condition})
	}
	n := min(len(q.leaves), maxMoves)
	s.left, q.leaves = q.leaves[:n:n], q.leaves[n:]
	for _, t := range s.left {
		switch {
		case t.keep:
			move(store.Tombstone, t)
		case t.maybeSent:
			move(store.LeaveTombstone, t)
		default:
			move(store.Leave, t)
		}
	}
	if q.urgent = len(q.leaves) > 0; q.urgent {
		return q.object.Step(moves...)
	}
	// An answer ends an outage, so it has to renew what was known before that.
	if !q.beatAt.After(now) || q.outage != nil {
		q.beatAt = time.Time{}
		for e := q.waiting.Front(); e != nil && len(s.asked) < q.depth; e = e.Next() {
			// The tickets of one kind all queue, or all poll.
			if s.asked = append(s.asked, ticketAt(e)); ticketAt(e).state == queued {
				s.checks++
				move(store.Check, ticketAt(e))
			}
		}
	}
	for limit := len(s.asked) + maxMoves; len(q.fresh) > 0 && len(s.asked) < limit; q.fresh = q.fresh[1:] {
		if q.fresh[0].state == unsent {
			s.asked = append(s.asked, q.fresh[0])
		}
	}
	for _, t := range s.asked[s.checks:] {
		if t.since.IsZero() || !t.maybeSent {
			t.since = now
		}
		switch t.state = sent; {
		case t.group.trying:
			move(store.Try, t)
		case q.outage != nil && t.group.first.WaitsThroughOutage:
			move(store.Rejoin, t) // A full server takes no newcomers, but serves those who wait.
		default:
			move(store.Join, t)
		}
	}
	q.urgent = len(q.fresh) > 0
	return q.object.Step(moves...)
}

// Result is how a step ended.
type Result struct {
	Sent      time.Time
	MaybeRan  bool // a copy that was not answered may have run, or may yet
	Migrating bool // it failed because the slot is half moved
}

// land notes that the step is no longer in flight, though a copy may be.
func (q *Queue) land(r Result) {
	if q.inFlight = false; !r.MaybeRan {
		return
	}
	for _, t := range q.step.asked[q.step.checks:] {
		t.maybeSent = true
	}
	if q.firstUnansweredAt.IsZero() {
		q.firstUnansweredAt = q.step.began
	}
}

func (q *Queue) recovered() {
	q.outage, q.failedAt, q.pause, q.firstUnansweredAt, q.maybeGrantedSince = nil, time.Time{}, 0, time.Time{}, time.Time{}
}

// unheard returns from when a ticket that waits may have had units, with only a message to say so;
// or zero. Any step serves the client's tickets, but it answers only for those that it names.
func (q *Queue) unheard() time.Time {
	front := q.waiting.Front()
	switch {
	case front == nil || q.maybeGrantedSince.IsZero():
		return time.Time{}
	case ticketAt(front).since.After(q.maybeGrantedSince):
		return ticketAt(front).since
	}
	return q.maybeGrantedSince
}

// retry has a ticket whose join was not decided sent again.
func (q *Queue) retry(t *Ticket, again []*Ticket) []*Ticket {
	if t.place != nil {
		t.state = polling
		return again
	}
	t.state = unsent
	return append(again, t)
}

// Failed takes in a step that got no answer.
func (q *Queue) Failed(now time.Time, r Result, err error) {
	s := &q.step
	if q.land(r); q.failedAt.IsZero() {
		q.failedAt = now
	}
	q.firstUnansweredAt, q.maybeGrantedSince = timeheap.Earlier(q.firstUnansweredAt, q.unheard()), time.Time{}
	var again []*Ticket
	for _, t := range s.asked[s.checks:] {
		if t.state == sent {
			again = q.retry(t, again)
		}
	}
	q.spareLeaves()
	q.fresh = append(again, q.fresh...)
	if q.object.Spends && r.MaybeRan {
		// The next leave may find its work done. A tombstone gives the replica a write to acknowledge.
		for _, t := range s.left {
			t.maybeSent = true
		}
	}

	lasted, denied := now.Sub(q.failedAt), errors.Is(err, errs.ErrDenied)
	passing := denied || errors.Is(err, errs.ErrUnavailable)
	// A leave that Redis keeps refusing for reasons of its own goes no better the next time.
	hopeless := !passing && lasted > store.Window || errors.Is(err, errs.ErrClosed)
	q.leaves = slices.DeleteFunc(append(s.left, q.leaves...), func(t *Ticket) bool { return hopeless || t.state == done })
	q.outage, q.pause = err, min(2*q.pause+10*time.Millisecond, maxPause)
	if denied && !errors.Is(err, errs.ErrUnavailable) {
		q.outage = errs.Both(errs.ErrUnavailable, err)
	}
	switch {
	case !passing || denied && lasted > deniedFor:
		q.Fail(now, err)
	case q.object.Spends && !q.firstUnansweredAt.IsZero() && now.Sub(q.firstUnansweredAt) > store.Window-2*store.HandOffTTL:
		q.Fail(now, errForgotten) // Asking again could take a second share.
		q.firstUnansweredAt = time.Time{}
	default:
		q.failNewcomers(now, r, err)
	}
	if q.live == 0 && lasted > store.Window {
		q.pause = slowPause
	}
	q.beatAt, q.urgent = now.Add(q.pause), false
}

// failNewcomers fails those whom Redis has not told to wait.
func (q *Queue) failNewcomers(now time.Time, r Result, err error) {
	for _, g := range q.groups() {
		for w := g.newcomers(); w != nil; {
			next := w.next
			switch {
			case g.trying || w.overdue:
				g.serve(w, q.maybeSpent(err))
			case r.Migrating:
				w.WaitsThroughOutage = true // Redis has answered, and the answer is "wait".
			case !w.WaitsThroughOutage && (!w.entered.After(q.step.began) || w.Spent+now.Sub(w.entered) > fairTry):
				g.serve(w, q.maybeSpent(err))
			}
			w = next
		}
		g.review(now)
	}
}

// Replied takes in a step's answers. heardSince is from when the client's inbox has been heard
// without a break, or zero while it is not.
func (q *Queue) Replied(now time.Time, r Result, out store.Outcome, heardSince time.Time) {
	s, trouble := &q.step, q.trouble(now)
	q.land(r)
	doubtedAt := timeheap.Earlier(q.firstUnansweredAt, q.unheard())
	q.recovered()
	q.maybeGrantedSince = doubtedAt
	for _, t := range s.left {
		t.state = done
	}
	refused := slices.ContainsFunc(out.Answers, func(a store.Answer) bool { return a.Status == store.Queued || a.Status == store.Busy })
	if refused {
		q.endless, q.yielding = out.Endless, out.Yielding
	}
	if s.checks > 0 {
		q.checked(r, out)
	}
	var again []*Ticket
	for i, answer := range out.Answers {
		switch t := s.asked[i]; {
		case t.state >= held:
		case answer.Status != store.Again:
			q.answer(now, t, answer, r, out.Clock)
		case t.state == sent:
			again = q.retry(t, again)
			fallthrough
		default:
			q.schedule(now)
		}
	}
	q.fresh = append(again, q.fresh...)
	if !refused && q.waiting.Len() > 0 {
		q.outage = trouble // What those tickets know is from before it, until the next step.
	}
	for i := len(q.shared) - 1; i >= 0 && q.outage == nil; i-- {
		if g := q.shared[i]; g.busy() {
			g.refuse(now, q.step.began)
		}
	}
	q.urgent = len(q.leaves) > 0 || len(q.fresh) > 0
	front := q.waiting.Front()
	if q.maybeGrantedSince = (time.Time{}); front == nil {
		return
	}
	if q.object.Spends && ticketAt(front).since.Before(r.Sent) {
		q.maybeGrantedSince = timeheap.Earlier(doubtedAt, s.began)
	}
	q.schedule(s.began.Add(q.interval))
	switch {
	case ticketAt(front).state != queued:
	case heardSince.IsZero():
		q.schedule(now.Add(poll))
	case heardSince.After(r.Sent):
		q.schedule(now)
	}
	if refused {
		q.follow(now, out)
	}
}

// checked draws what follows for the tickets that a heartbeat did not name.
func (q *Queue) checked(r Result, out store.Outcome) {
	s := &q.step
	if out.Answers[s.checks-1].Status != store.Queued {
		// More may have been granted or dropped.
		q.depth = min(2*q.depth, maxMoves)
		q.schedule(s.began)
		return
	}
	q.depth = 1
	for e := q.waiting.Back(); e != nil && ticketAt(e).Number > s.asked[s.checks-1].Number; e = e.Prev() {
		ticketAt(e).since, ticketAt(e).clock = r.Sent, out.Clock
	}
}

func (q *Queue) answer(now time.Time, t *Ticket, answer store.Answer, r Result, clock int64) {
	g := t.group
	switch answer.Status {
	case store.Granted:
		if t.state == sent && t.place != nil {
			q.schedule(now) // The next polling ticket has yet to hear that it must wait on.
		}
		t.since = r.Sent // The TTL is what was left when the step ran.
		t.clock = clock
		g.grant(now, answer.TTL, t.state == queued || t.maybeSent)
	case store.Queued, store.Busy:
		if t.since, t.clock, t.state = r.Sent, clock, queued; answer.Status == store.Busy {
			t.state = polling
		}
		if g.trying {
			err := q.whyBusy()
			if q.object.Spends && t.maybeSent {
				err = errs.Both(err, errs.ErrUnknownOutcome) // An earlier copy may yet arrive.
			}
			g.fail(now, err)
			return
		}
		if t.place == nil {
			t.place = q.waiting.PushBack(t)
		}
		g.refuse(now, q.step.began)
	default:
		if q.finish(t, done); t.maybeSent {
			q.leave(now, t)
		}
		switch {
		case answer.Status == store.Shared:
			g.share(now, answer.Run)
		case answer.Status != store.Gone:
			g.fail(now, answer.Err)
		case q.object.Spends && !q.maybeGrantedSince.IsZero() && now.Sub(q.maybeGrantedSince) > store.Window:
			g.fail(now, errMaybeSpent) // The process was paused.
		default:
			g.review(now)
		}
	}
}

// follow arranges to hear of the next change to what the queue is waiting for.
func (q *Queue) follow(now time.Time, out store.Outcome) {
	if out.Change >= 0 && out.Change < q.interval {
		q.schedule(now.Add(out.Change + time.Millisecond))
	}
	q.foreign, q.atHead = out.Foreign, out.Watch || q.step.atHead
	switch {
	case !q.foreign || !q.atHead:
	case q.step.touched:
		q.schedule(now)
	case !q.hearsTouch:
		q.schedule(now.Add(poll))
	}
}
