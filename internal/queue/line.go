package queue

import (
	"container/list"
	"fmt"
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/store"
)

const (
	heartbeat = store.ClaimTTL / 3
	// poll is the heartbeat while the news that the line is waiting for cannot reach it.
	poll = 100 * time.Millisecond
)

var (
	errEndless = fmt.Errorf("%w: the key has no TTL, so it stays until it is deleted", errs.ErrNotAcquired)
	errSilent  = fmt.Errorf("%w: no answer in time", errs.ErrUnavailable)
)

// line is a client's waiting for one name.
type line struct {
	table  *Table
	object store.Object
	shared []*party

	fresh   []*ticket // to be joined with the next step
	waiting list.List // of *ticket: queued or parked, in order
	drops   []*ticket // to be left
	live    int       // the tickets that are not done

	flight   *step
	urgent   bool      // there is something new to send
	beatAt   time.Time // zero if no heartbeat is due
	interval time.Duration
	depth    int // how many tickets the next heartbeat checks
	timer    *time.Timer

	outage    error // the last step's failure
	pause     time.Duration
	doubtedAt time.Time // when a step first went unanswered, in this outage
	endless   bool

	inbox *inbox
	watch *watch
}

func (t *Table) line(o store.Object) *line {
	l := t.lines[o]
	if l == nil {
		l = &line{table: t, object: o, interval: heartbeat, depth: 1}
		t.lines[o] = l
	}
	return l
}

func (l *line) add(tk *ticket) {
	l.table.tickets[tk.number] = tk
	l.fresh = append(l.fresh, tk)
	l.live++
	l.urgent = true
	if tk.ttl > 0 {
		l.interval = min(l.interval, tk.ttl/3)
	}
}

// finish ends a ticket's waiting. It stays in fresh or in flight, where it is skipped.
func (l *line) finish(tk *ticket) {
	delete(l.table.tickets, tk.number)
	if tk.place != nil {
		l.waiting.Remove(tk.place)
	}
	tk.party.ticket = nil
	tk.state, tk.party, tk.place = done, nil, nil
	if l.live--; l.live == 0 {
		l.fresh, l.interval = nil, heartbeat
	}
}

// drop has Redis forget a ticket, and whatever it was granted.
func (l *line) drop(tk *ticket) {
	if tk.sent {
		tk.dropped = time.Now()
		l.drops = append(l.drops, tk)
		l.urgent = l.urgent || l.outage == nil
		l.schedule(tk.dropped.Add(l.pause))
	}
}

func (l *line) disband(p *party) {
	p.clearTurn()
	l.shared = slices.DeleteFunc(l.shared, func(other *party) bool { return other == p })
}

// fail fails the waiters of the parties that match.
func (l *line) fail(match func(*party) bool, err error) {
	parties := slices.Clone(l.shared)
	collect := func(tk *ticket) {
		if tk.state != done {
			parties = append(parties, tk.party)
		}
	}
	for _, tk := range l.fresh {
		collect(tk)
	}
	if l.flight != nil {
		for _, tk := range l.flight.asked {
			collect(tk)
		}
	}
	for e := l.waiting.Front(); e != nil; e = e.Next() {
		collect(ticketAt(e))
	}
	for _, p := range parties {
		if match(p) {
			p.fail(err)
		}
	}
}

func ticketAt(e *list.Element) *ticket {
	tk, _ := e.Value.(*ticket)
	return tk
}

// whyNot is the error for a wait that ends now.
func (l *line) whyNot() error {
	switch {
	case l.outage != nil:
		return l.maybeSpent(l.outage)
	case l.flight != nil && time.Since(l.flight.began) > heartbeat:
		return l.maybeSpent(errSilent)
	}
	return l.whyBusy()
}

// whyBusy is the error for a refusal.
func (l *line) whyBusy() error {
	if l.endless {
		return errEndless
	}
	return errs.ErrNotAcquired
}

// maybeSpent adds ErrUnknownOutcome to an error if a grant that no lease would bring back may
// have gone unheard. The line tries to give it back, but cannot promise to.
func (l *line) maybeSpent(err error) error {
	if l.object.Spends && (l.flight != nil || !l.doubtedAt.IsZero()) {
		return errs.Both(err, errs.ErrUnknownOutcome)
	}
	return err
}

// schedule has a heartbeat sent no later than at.
func (l *line) schedule(at time.Time) {
	if l.beatAt.IsZero() || at.Before(l.beatAt) {
		l.beatAt = at
	}
}

// wake has a heartbeat sent after d.
func (l *line) wake(d time.Duration) {
	l.schedule(time.Now().Add(d))
	l.advance()
}

// advance does what the line's state calls for: a step, a timer for the next, or retiring.
func (l *line) advance() {
	if s := l.next(); s != nil {
		go l.send(s)
	}
}

// next is advance that leaves sending the step, if there is one, to its caller.
func (l *line) next() *step {
	t := l.table
	if l.flight != nil || t.lines[l.object] != l {
		return nil
	}
	if l.live == 0 && len(l.drops) == 0 {
		l.rest()
		if len(l.shared) == 0 {
			l.retire()
		}
		return nil
	}
	left := time.Until(l.beatAt)
	if !l.urgent && left > 0 {
		if l.timer == nil {
			l.timer = time.AfterFunc(left, func() {
				t.mu.Lock()
				defer t.mu.Unlock()
				l.advance()
			})
		} else {
			l.timer.Reset(left)
		}
		return nil
	}
	if !t.steps.Enter() {
		l.retire()
		return nil
	}
	l.flight = l.plan()
	return l.flight
}

// rest puts away what only a line with tickets needs.
func (l *line) rest() {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
	l.urgent, l.beatAt, l.outage, l.pause, l.doubtedAt, l.endless = false, time.Time{}, nil, 0, time.Time{}, false
	l.unwatch()
	l.inbox.detach(l)
}

func (l *line) retire() {
	l.rest()
	delete(l.table.lines, l.object)
	l.table.checkDrained()
}
