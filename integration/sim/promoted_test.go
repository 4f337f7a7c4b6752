package sim

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// This file has what each workload makes of a promotion. The writes that it loses are taken out of
// the workload's records, as if they had never been made. Whatever a caller was told stays in
// them, so the usual checks fail if that is lost.

// undoable comes before a write changes what is noted of the stake.
func (st *stake) undoable(r *replica) {
	before := *st
	r.ifUndone(func() {
		// If the write ended the hold, the hold is back for what is left of its lease.
		st.kept = st.kept || st.until.Before(before.until)
		st.since = before.since
		st.until = before.until
		st.broken = before.broken
	})
}

// undoable comes after each write to the name.
func (l *lock) undoable() {
	current := l.current
	tickets := l.tickets
	l.tickets = queued(l.base, l.family)
	l.replica.ifUndone(func() {
		for _, ticket := range tickets {
			if !slices.Contains(l.tickets, ticket) {
				l.stake(ownerOf(ticket)).kept = true // It is back in the queue, and may be granted the name.
			}
		}
		l.current = current
		l.tickets = tickets
	})
}

// ownerOf reads a ticket, which is "<ttl> <weight> <terms> <length of inbox> <inbox><owner>".
func ownerOf(ticket string) string {
	fields := strings.SplitN(ticket, " ", 5)
	return fields[4][number(fields[3]):]
}

func (l *lock) promoted(time.Time) {
	l.read(l.base, false)
	for _, key := range slices.Sorted(maps.Keys(l.writes)) {
		if w := l.writes[key]; w.succeeded && w.life == l.server.life && l.server.look(key).Type == "" {
			l.fail("durability", "exec returned nil for %s, which is gone", key)
		}
	}
}

// undoable comes when Redis first has the run's result.
func (r *run) undoable(o *once) {
	o.replica.ifUndone(func() {
		if r.toldKept {
			o.fail("durability", "the result of %s was said to be kept, and is gone", r.stake.owner)
		}
		r.keptAt = time.Time{}
		o.kept = nil
	})
}

func (o *once) promoted(lostSince time.Time) {
	o.lock.promoted(lostSince)
	o.follow(false)
}

func (k *counter) promoted(time.Time) { k.ran(nil) }

// undoable comes before a write of the count is noted.
func (n *count) undoable(l *latch) {
	counted := l.counted
	l.replica.ifUndone(func() {
		if n.succeeded {
			l.fail("durability", "a change to %s was said to be made, and is gone", l.key)
		}
		n.writes--
		l.counted = counted
	})
}

// promoted notes when a round may have begun again: a waiter hears of its end before the replica does.
func (l *latch) promoted(lostSince time.Time) {
	if lostSince.Before(l.now) {
		l.undoneAt = l.now
	}
}

// promoted forgets the admissions that may have been lost, because by default they wait for no replica.
func (r *limiting) promoted(lostSince time.Time) {
	if r.weather.ack.Strict() || !lostSince.Before(r.now) {
		return
	}
	r.admitted = slices.DeleteFunc(r.admitted, func(u units) bool { return !u.last.Before(lostSince) })
	r.clearedAt = r.now // Nor do the calls count that are under way.
}
