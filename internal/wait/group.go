package wait

import (
	"time"

	"github.com/rcoord/rcoord/internal/lease"
	"github.com/rcoord/rcoord/internal/store"
)

// turn is how long the goroutines of one client may pass a lock among themselves. It trades a
// few milliseconds of other clients' waiting for a round trip on most holds.
const turn = 5 * time.Millisecond

// Sharing is how the waiters of one client relate.
type Sharing uint8

// The ways of sharing.
const (
	Alone    Sharing = iota // each has a ticket
	InOrder                 // one ticket at a time, for whoever is first
	InTurns                 // the same, and they pass the hold on among themselves
	Together                // one ticket, whose answer is for all
)

// Terms is what a waiter asks for. Only waiters with equal terms share a ticket.
type Terms struct {
	Sharing   Sharing
	Renewed   bool
	InRun     bool // the caller is a ronce function, which Shutdown lets finish
	TTL       time.Duration
	MinHold   time.Duration
	MaxHold   time.Duration
	Weight    int64
	Condition store.Condition
	Label     string // the client's, if empty
}

// Caller is whoever a Waiter belongs to.
type Caller interface {
	// Served is for the Queue's user to call, for each waiter that Client.Served returns.
	Served(now time.Time)
}

// Waiter is one call that waits.
type Waiter struct {
	Caller Caller
	Terms  Terms
	Trying bool
	// WaitsThroughOutage means that Redis has told it to wait, so it rides out an outage.
	WaitsThroughOutage bool
	// Spent is how long the call had waited for Redis before it entered the queue.
	Spent time.Duration

	// What it was served: an error, another caller's run, or a ticket and how long its grant is good for.
	Err      error
	Shared   *store.SharedRun
	Ticket   *Ticket
	Validity lease.Validity
	HandOff  bool // the grant may have less than the TTL that was asked for
	// JoinMayArriveLate means that a copy of the ticket's join may yet arrive.
	JoinMayArriveLate bool
	Waited            bool // somebody was in its way, or in that of the ticket that it took over

	group      *group // nil unless waiting
	prev, next *Waiter
	entered    time.Time
	refused    bool // since it entered, Redis has said that the name is taken
	overdue    bool // its wait ran out before that
	answered   bool // Redis has said so to a request that left after it entered
}

// Waiting reports whether w has entered a Queue and not been served.
func (w *Waiter) Waiting() bool { return w.group != nil }

// group is the waiters that share a ticket, first come first.
type group struct {
	queue       *Queue
	terms       Terms
	trying      bool
	first, last *Waiter
	ticket      *Ticket

	holder  *Ticket // whose turn it is, if any
	turnEnd time.Time
}

func (g *group) add(w *Waiter) {
	w.group, w.prev = g, g.last
	if g.last == nil {
		g.first = w
	} else {
		g.last.next = w
	}
	g.last = w
}

func (g *group) remove(w *Waiter) {
	if w.prev == nil {
		g.first = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		g.last = w.prev
	} else {
		w.next.prev = w.prev
	}
	w.group, w.prev, w.next = nil, nil, nil
}

func (g *group) serve(w *Waiter, err error) {
	g.remove(w)
	w.Err = err
	g.queue.client.served = append(g.queue.client.served, w)
}

// fail fails every waiter.
func (g *group) fail(now time.Time, err error) {
	for g.first != nil {
		g.serve(g.first, err)
	}
	g.review(now)
}

// share gives every waiter the outcome of another caller's run.
func (g *group) share(now time.Time, run *store.SharedRun) {
	for g.first != nil {
		g.first.Shared = run
		g.serve(g.first, nil)
	}
	g.review(now)
}

// newcomers returns the first of the waiters that Redis has not answered, who are the last.
func (g *group) newcomers() (first *Waiter) {
	for w := g.last; w != nil && !w.answered; w = w.prev {
		first = w
	}
	return first
}

// refuse notes that Redis has said "not now", no earlier than since. Whoever came after that may
// have come in an outage, and needs an answer of its own to ride that out.
func (g *group) refuse(now, since time.Time) {
	for w := g.newcomers(); w != nil; {
		next := w.next
		if w.refused = true; !w.entered.After(since) {
			w.WaitsThroughOutage, w.answered = true, true
		}
		if w.overdue {
			g.timeOut(now, w)
		}
		w = next
	}
	g.review(now)
}

// timeOut ends a wait that has run out behind somebody. If that is only a yield, the name is free,
// and a try takes it.
func (g *group) timeOut(now time.Time, w *Waiter) {
	if q := g.queue; q.yielding && !g.trying {
		g.remove(w)
		g.review(now)
		w.Trying = true
		q.Enter(now, w)
	} else {
		g.serve(w, q.whyBusy())
	}
}

// busy reports whether the group is known to be behind somebody.
func (g *group) busy() bool {
	return g.holder != nil || g.ticket != nil && g.ticket.place != nil
}

// grant gives the ticket's grant to the first waiter.
func (g *group) grant(now time.Time, ttl time.Duration, handOff bool) {
	t, valid := g.ticket, lease.Validity{Since: g.ticket.since, TTL: ttl}
	queued := t.place != nil
	g.queue.finish(t, held)
	for served := false; g.first != nil && (!served || g.terms.Sharing == Together); served = true {
		w := g.first
		w.Ticket, w.Validity, w.HandOff, w.JoinMayArriveLate = t, valid, handOff, t.maybeSent
		w.Waited = w.WaitsThroughOutage || queued
		g.serve(w, nil)
	}
	if g.queue.yielding = false; g.queue.object.Leased && !now.Before(valid.Deadline()) {
		g.review(now) // A grant that has lapsed is in nobody's way.
		return
	}
	if g.terms.Sharing == InTurns {
		g.holder, g.turnEnd, t.group = t, now.Add(turn), g
	}
	g.refuse(now, t.since)
}

// review gives the group a ticket if it needs one, and takes away one that it does not.
func (g *group) review(now time.Time) {
	q := g.queue
	switch {
	case g.first == nil:
		if g.ticket != nil {
			q.abandon(now, g.ticket)
		}
		if g.holder == nil {
			q.disband(g)
		}
	case g.ticket == nil && (g.holder == nil || !now.Before(g.turnEnd)):
		g.endTurn()
		g.ticket = q.client.newTicket(q.object, g.terms)
		g.ticket.group = g
		q.add(g.ticket)
	}
}

func (g *group) endTurn() {
	if g.holder != nil {
		g.holder.group, g.holder = nil, nil
	}
}
