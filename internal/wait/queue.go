package wait

import (
	"container/list"
	"fmt"
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/timeheap"
)

const (
	heartbeat = store.HandOffTTL / 3
	// poll is the heartbeat while the news that the queue is waiting for cannot reach it.
	poll = 100 * time.Millisecond
	// confirmAfter is how soon after the last step a newcomer to a waiting group gets one.
	confirmAfter = 250 * time.Millisecond
)

var errEndless = fmt.Errorf("%w: the key has no TTL, so it stays until it is deleted", errs.ErrNotAcquired)

// Queue is a client's waiting for one name.
type Queue struct {
	client *Client
	object store.Object
	shared []*group

	fresh   []*Ticket // to be joined with the next step
	waiting list.List // of *Ticket: those that Redis has refused, in order
	leaves  []*Ticket
	live    int // the tickets that wait

	step     step
	inFlight bool
	urgent   bool      // there is something new to send
	beatAt   time.Time // zero if no heartbeat is due
	interval time.Duration
	depth    int // how many tickets the next heartbeat checks

	outage            error // the last step's failure
	failedAt          time.Time
	pause             time.Duration
	firstUnansweredAt time.Time // when a step first went unanswered, in this outage
	maybeGrantedSince time.Time // from when a step may have spent units on a ticket that it did not ask about
	endless           bool
	yielding          bool
	foreign           bool // it waits behind a holder that sends no grant,
	hearsTouch        bool // would hear of that holder's doings,
	atHead            bool // and is the client that has to
}

// Init makes q, which is new or Idle, an empty queue for an object.
func (q *Queue) Init(c *Client, o store.Object) {
	*q = Queue{client: c, object: o, interval: heartbeat, depth: 1, shared: q.shared, step: step{asked: q.step.asked[:0]}}
}

// Enter puts a waiter in the group that it belongs to.
func (q *Queue) Enter(now time.Time, w *Waiter) {
	w.entered, w.refused, w.answered, w.overdue, w.Ticket = now, false, false, false, nil
	w.Shared = nil
	shares := !w.Trying && w.Terms.Sharing != Alone
	var g *group
	if i := slices.IndexFunc(q.shared, func(g *group) bool { return g.terms == w.Terms }); shares && i >= 0 {
		g = q.shared[i]
	} else if g = (&group{queue: q, terms: w.Terms, trying: w.Trying}); shares {
		q.shared = append(q.shared, g)
	} else {
		g.terms.Sharing = Alone
	}
	g.add(w)
	if g.ticket != nil {
		q.schedule(q.step.began.Add(confirmAfter))
	}
	g.review(now)
}

// TimeUp says that a waiter's wait has run out. If Redis has yet to answer its first try, it
// waits on for that.
func (q *Queue) TimeUp(now time.Time, w *Waiter) {
	g := w.group
	switch trouble := q.trouble(now); {
	case trouble != nil && (w.WaitsThroughOutage || w.refused || g.busy()):
		g.serve(w, q.maybeSpent(trouble))
	case w.refused || g.busy():
		g.timeOut(now, w)
	default:
		w.overdue = true
	}
	g.review(now)
}

// Cancel ends a wait. The waiter's error has the reason, which may be nil, and says what kept it
// waiting; it is unanswered if Redis has said nothing.
func (q *Queue) Cancel(now time.Time, w *Waiter, reason, unanswered error) {
	g := w.group
	switch trouble := q.trouble(now); {
	case trouble != nil && (w.WaitsThroughOutage || w.refused || g.busy()):
		g.serve(w, errs.Both(q.maybeSpent(trouble), reason))
	case !g.trying && (w.refused || g.busy()):
		g.serve(w, errs.Both(q.whyBusy(), reason))
	default:
		g.serve(w, q.maybeSpent(unanswered))
	}
	g.review(now)
}

// Fail ends every wait.
func (q *Queue) Fail(now time.Time, err error) {
	q.FailUnless(now, err, func(Terms) bool { return false })
}

// FailUnless ends every wait but those whose terms are spared.
func (q *Queue) FailUnless(now time.Time, err error, spared func(Terms) bool) {
	err = q.maybeSpent(err)
	for _, g := range q.groups() {
		if !spared(g.terms) {
			g.fail(now, err)
		}
	}
}

// Pass returns the local waiter, now served, who is to have a ticket's hold next; or nil.
func (q *Queue) Pass(now time.Time, t *Ticket) *Waiter {
	g := t.group
	if g == nil || g.first == nil || !now.Before(g.turnEnd) {
		return nil
	}
	w := g.first
	g.remove(w)
	return w
}

// EndTurn sends those who were waiting for a ticket's hold to the server's queue.
func (q *Queue) EndTurn(now time.Time, t *Ticket) {
	if g := t.group; g != nil {
		g.endTurn()
		g.review(now)
	}
}

// Fate is what is to become of a hold in Redis, once it is over for its holder.
type Fate uint8

// The fates.
const (
	Gone   Fate = iota // Redis no longer has it
	Remove             // Redis may have it, and should not
	Keep               // Redis may have it, and has to: it is a minimum hold
)

// NeedsVacate reports whether Redis has to be told that the ticket's hold is over.
func (t *Ticket) NeedsVacate(fate Fate) bool { return fate == Remove || t.maybeSent }

// Vacate says that a granted ticket's hold is over.
func (q *Queue) Vacate(now time.Time, t *Ticket, fate Fate) {
	q.EndTurn(now, t)
	if t.state, t.keep = done, fate == Keep; t.NeedsVacate(fate) {
		q.leave(now, t)
	}
	// Nobody hands the name to a polling ticket, and without tracking nothing says that it is free.
	if q.foreign && !q.hearsTouch {
		q.Touched(now)
	}
}

// Message takes in news from the client's inbox, about a ticket that waits in q.
func (q *Queue) Message(now time.Time, news store.News) {
	t := q.client.tickets[news.Ticket]
	switch {
	case t == nil, t.state == unsent && !t.maybeSent:
	case news.Grant && t.state == sent:
		// Only the step's end tells whether a copy of the join is still on its way.
		q.step.early = append(q.step.early, news)
	case news.Grant && news.Clock >= t.clock:
		t.clock = news.Clock
		t.group.grant(now, news.TTL, true)
	case !news.Grant:
		q.step.atHead, q.atHead = true, true
		if news.TTL > 0 {
			news.TTL += time.Millisecond
		}
		q.schedule(now.Add(news.TTL))
	}
}

// Recheck has a heartbeat sent now, because news may have been missed.
func (q *Queue) Recheck(now time.Time) { q.schedule(now) }

// Watching reports whether the queue wants to hear of a foreign holder's doings.
func (q *Queue) Watching() bool { return q.foreign }

// Hears says whether it would.
func (q *Queue) Hears(touches bool) { q.hearsTouch = touches }

// Touched says that a foreign holder may have done something.
func (q *Queue) Touched(now time.Time) {
	if q.inFlight {
		q.step.touched = true
	} else if q.atHead {
		q.schedule(now)
	}
}

// Advance is to be called after every event, and at the time that it returns unless that is zero.
// If there is a request, it is to be sent, and its end told to Replied or Failed.
func (q *Queue) Advance(now time.Time) (request store.Request, next time.Time) {
	for ; !q.inFlight && len(q.step.early) > 0; q.step.early = q.step.early[1:] {
		q.Message(now, q.step.early[0])
	}
	for i := len(q.shared) - 1; i >= 0; i-- {
		g := q.shared[i]
		if g.review(now); g.first != nil && g.ticket == nil {
			next = timeheap.Earlier(next, g.turnEnd)
		}
	}
	q.trimFresh(now)
	switch {
	case q.inFlight:
	case q.Resting():
		q.urgent, q.beatAt, q.endless, q.yielding, q.foreign = false, time.Time{}, false, false, false
		q.recovered()
	case q.urgent && len(q.fresh)+len(q.leaves) > 0 || !q.beatAt.After(now):
		q.inFlight, request = true, q.plan(now)
	default:
		next = timeheap.Earlier(next, q.beatAt)
	}
	return request, next
}

// trimFresh drops the first tickets of fresh, as far as they are not to be sent.
func (q *Queue) trimFresh(now time.Time) {
	for len(q.fresh) > 0 {
		switch t := q.fresh[0]; {
		case t.state != unsent:
			q.fresh = q.fresh[1:]
		case q.object.Spends && t.maybeSent && now.Sub(t.since) > store.Window:
			t.group.fail(now, errMaybeSpent)
		default:
			return
		}
	}
}

// Resting reports whether the queue has nothing to say to Redis, nor to hear from it.
func (q *Queue) Resting() bool { return !q.inFlight && q.live == 0 && len(q.leaves) == 0 }

// Idle reports whether the queue can be thrown away.
func (q *Queue) Idle() bool { return q.Resting() && len(q.shared) == 0 }

// groups returns the groups that have waiters; some may come twice.
func (q *Queue) groups() []*group {
	groups := slices.Clone(q.shared)
	for _, t := range slices.Concat(q.fresh, q.step.asked) {
		if t.state < held {
			groups = append(groups, t.group)
		}
	}
	for e := q.waiting.Front(); e != nil; e = e.Next() {
		groups = append(groups, ticketAt(e).group)
	}
	return groups
}

func (q *Queue) add(t *Ticket) {
	q.client.tickets[t.Number] = t
	q.fresh = append(q.fresh, t)
	q.live++
	q.urgent = true
	if t.ttl > 0 {
		q.interval = min(q.interval, t.ttl/3)
	}
}

// finish ends a ticket's waiting. It stays in fresh or in flight, where it is skipped.
func (q *Queue) finish(t *Ticket, next state) {
	delete(q.client.tickets, t.Number)
	if t.place != nil {
		q.waiting.Remove(t.place)
	}
	t.group.ticket = nil
	t.state, t.group, t.place = next, nil, nil
	if q.live--; q.live == 0 {
		q.fresh, q.interval = nil, heartbeat
	}
}

// abandon ends a ticket's waiting, and has Redis forget whatever it may have of it.
func (q *Queue) abandon(now time.Time, t *Ticket) {
	known := t.state == sent || t.state == queued || t.maybeSent
	if q.finish(t, done); known {
		q.leave(now, t)
	}
}

func (q *Queue) leave(now time.Time, t *Ticket) {
	t.state = leaving
	q.leaves = append(q.leaves, t)
	q.urgent = q.urgent || q.outage == nil
	q.schedule(now.Add(min(q.pause, maxPause)))
}

func (q *Queue) disband(g *group) {
	q.shared = slices.DeleteFunc(q.shared, func(other *group) bool { return other == g })
}

// schedule has a heartbeat sent no later than at.
func (q *Queue) schedule(at time.Time) { q.beatAt = timeheap.Earlier(q.beatAt, at) }

// trouble returns why Redis's last answer can no longer be relied on, or nil.
func (q *Queue) trouble(now time.Time) error {
	if q.outage == nil && q.inFlight && now.Sub(q.step.began) > heartbeat {
		return errs.ErrSilent
	}
	return q.outage
}

func (q *Queue) whyBusy() error {
	if q.endless {
		return errEndless
	}
	return errs.ErrNotAcquired
}

// maybeSpent adds ErrUnknownOutcome to an error if a grant that no lease would bring back may
// have gone unheard. The queue tries to give it back, but cannot promise to.
func (q *Queue) maybeSpent(err error) error {
	if q.object.Spends && (q.inFlight || !q.firstUnansweredAt.IsZero()) {
		return errs.Both(err, errs.ErrUnknownOutcome)
	}
	return err
}
