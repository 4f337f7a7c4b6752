package queue

import (
	"container/list"
	"strconv"
	"time"

	"github.com/rcoord/rcoord/internal/store"
)

// turn is how long the goroutines of one client may pass a lock among themselves. It trades a
// few milliseconds of other clients' waiting for a round trip on most holds.
const turn = 5 * time.Millisecond

// waiter is one call of Acquire. What it was given may be read once ready is closed.
type waiter struct {
	party      *party // nil once served
	prev, next *waiter
	ready      chan struct{}

	err      error
	passed   *Tenure
	ticket   *ticket
	validity store.Validity
	handed   bool // the grant came through the queue, with a claim TTL
	waited   bool
}

// party is the waiters that share a ticket, first come first.
type party struct {
	line        *line
	terms       Terms
	trying      bool
	first, last *waiter
	ticket      *ticket
	// waiting means that Redis has answered, so an outage is ridden out.
	waiting bool
	// impatient are those whose wait ran out before it did.
	impatient []*waiter

	holder    *ticket // whose turn it is, if any
	turnEnd   time.Time
	turnTimer *time.Timer
}

type ticketState uint8

const (
	unsent ticketState = iota
	queued
	parked
	done
)

// ticket is one place in the server's queue, and then the hold that came of it.
type ticket struct {
	claim  store.Claim
	number uint64
	ttl    time.Duration
	detail int64
	party  *party // while it waits, and while it has the turn
	state  ticketState
	place  *list.Element // in line.waiting

	since time.Time // any grant was made after this moment,
	clock int64     // and after this one on the server's clock

	sent     bool // Redis may know of it
	doubtful bool // a copy of its join may still arrive
	vacated  bool // it was granted, and that hold is over
	dropped  time.Time
}

// NewOwner returns an owner that has not been used before.
func (t *Table) NewOwner() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.newOwner()
}

func (t *Table) newOwner() string {
	t.number++
	var digits [20]byte
	return t.ID + ":" + string(strconv.AppendUint(digits[:0], t.number, 10)) + ":" + t.Label
}

// enter puts a waiter in the party that it belongs to.
func (l *line) enter(w *waiter, terms Terms, trying, waiting bool) {
	if trying {
		terms.Sharing = Alone
	}
	var p *party
	if terms.Sharing != Alone {
		for _, shared := range l.shared {
			if shared.terms == terms {
				p = shared
			}
		}
	}
	if p == nil {
		p = &party{line: l, terms: terms, trying: trying}
		if terms.Sharing != Alone {
			l.shared = append(l.shared, p)
		}
	}
	p.waiting = p.waiting || waiting
	w.party, w.prev = p, p.last
	if p.last == nil {
		p.first = w
	} else {
		p.last.next = w
	}
	p.last = w
	p.review()
}

// serve takes a waiter out of the party and wakes it.
func (p *party) serve(w *waiter, err error) {
	if w.prev == nil {
		p.first = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		p.last = w.prev
	} else {
		w.next.prev = w.prev
	}
	w.party, w.prev, w.next, w.err, w.waited = nil, nil, nil, err, p.waiting
	close(w.ready)
}

// dismiss fails one waiter.
func (p *party) dismiss(w *waiter, err error) {
	p.serve(w, err)
	p.review()
}

// fail fails them all.
func (p *party) fail(err error) {
	for p.first != nil {
		p.serve(p.first, err)
	}
	p.review()
}

// answered notes that Redis has said "not now".
func (p *party) answered() {
	p.waiting = true
	impatient := p.impatient
	p.impatient = nil
	for _, w := range impatient {
		if w.party == p {
			p.dismiss(w, p.line.whyBusy())
		}
	}
}

// grant gives a ticket's grant to the first waiter.
func (p *party) grant(tk *ticket, ttl time.Duration, handed bool) {
	p.line.finish(tk)
	for served := false; p.first != nil && (!served || p.terms.Sharing == Together); served = true {
		w := p.first
		w.ticket, w.validity, w.handed = tk, store.Validity{Since: tk.since, TTL: ttl}, handed
		p.serve(w, nil)
	}
	if p.terms.Sharing == InTurns {
		p.holder, p.turnEnd, tk.party = tk, time.Now().Add(turn), p
	}
	p.answered()
	p.review()
}

// review gives the party a ticket if it needs one, and takes away one that it does not.
func (p *party) review() {
	l := p.line
	if p.first == nil {
		if tk := p.ticket; tk != nil {
			l.finish(tk)
			l.drop(tk)
		}
		if p.holder == nil || l.table.closed {
			l.disband(p)
		}
		return
	}
	if p.ticket != nil {
		return
	}
	if p.holder != nil {
		if left := time.Until(p.turnEnd); left > 0 {
			if p.turnTimer == nil {
				holder := p.holder
				p.turnTimer = time.AfterFunc(left, func() {
					l.table.mu.Lock()
					defer l.table.mu.Unlock()
					holder.endTurn()
				})
			}
			return
		}
		p.clearTurn()
	}
	owner := l.table.newOwner()
	p.ticket = &ticket{
		claim:  store.Claim{Object: l.object, Owner: owner, Weight: p.terms.Weight},
		number: l.table.number, ttl: max(p.terms.TTL, p.terms.MinHold), detail: p.terms.Detail, party: p,
	}
	l.add(p.ticket)
}

func (p *party) clearTurn() {
	if p.holder != nil {
		p.holder.party, p.holder = nil, nil
	}
	if p.turnTimer != nil {
		p.turnTimer.Stop()
		p.turnTimer = nil
	}
}

// endTurn sends those who were waiting for a granted ticket's hold to the server's queue.
func (tk *ticket) endTurn() {
	if p := tk.party; p != nil && p.holder == tk {
		p.clearTurn()
		p.review()
		p.line.advance()
	}
}
