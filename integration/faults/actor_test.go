//go:build unix

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord"
)

const (
	// forever is a wait that outlasts the test's patience, so that a stuck waiter stays stuck.
	forever = 24 * time.Hour
	// fixedLease is that of the slow holders who stay on until they are told that it is over.
	fixedLease = 300 * time.Millisecond
)

// actor is a goroutine that takes one object again and again.
type actor struct {
	*worker
	object object
	number int
	rng    *rand.Rand
	holds  int
}

func (a *actor) report(e event) {
	e.Object, e.Actor = a.object.name, a.number
	a.say(e)
}

// plan is one turn. It is drawn whole, so that a seed gives the same turns whatever their outcomes.
type plan struct {
	request
	deadline     time.Duration // of the ctx, which the held ctx inherits
	stay, rest   time.Duration
	fence, write bool
}

func (a *actor) draw() plan {
	const ms = time.Millisecond
	o, rng := a.object, a.rng
	p := plan{
		request:  request{key: a.Namespace.main(o), limit: o.limit, lease: o.lease, wait: forever, fixed: oneIn(rng, 8), sharing: !oneIn(rng, 3)},
		deadline: forever, rest: between(rng, 0, 40*ms), fence: oneIn(rng, 3), write: oneIn(rng, 4),
	}
	switch rng.IntN(12) {
	case 0:
		p.wait = 0
	case 1:
		p.wait = between(rng, ms, 100*ms)
	case 2:
		p.deadline = between(rng, 0, 100*ms)
	}
	switch {
	case !o.slow && oneIn(rng, 2): // No stay, so that the default lock is passed on locally.
	case !o.slow:
		p.stay = between(rng, 0, 60*ms)
	case oneIn(rng, 3):
		p.fixed, p.lease, p.stay = true, fixedLease, 3*fixedLease
	default:
		p.stay = between(rng, 0, shortLease*3/2)
	}
	return p
}

func (a *actor) turn() {
	p := a.draw()
	defer time.Sleep(p.rest)
	ctx, cancel := context.WithTimeout(context.Background(), p.deadline)
	defer cancel()

	documented := []error{rcoord.ErrUnavailable, context.DeadlineExceeded}
	if p.wait != forever {
		documented = append(documented, rcoord.ErrNotAcquired)
	}
	g, err := a.object.take(ctx, a.client, p.request)
	if a.failed("acquire", err, documented...) {
		a.report(event{Verb: refused, Text: err.Error()})
		return
	}
	a.holds++
	id := fmt.Sprintf("%d.%d.%d", a.Process, a.number, a.holds)
	a.use(g, id, p)
	if err := g.release(ctx); errors.Is(err, rcoord.ErrLost) {
		a.report(event{Verb: lost, ID: id, Text: err.Error()})
	} else if a.failed("release", err, rcoord.ErrUnavailable) {
		a.report(event{Verb: note, ID: id, Text: err.Error()})
	}
}

func (a *actor) use(g grant, id string, p plan) {
	if !a.attest(g, event{Verb: held, ID: id, N: g.weight}) {
		return
	}
	if g.guard != nil && p.fence {
		if token, err := g.guard.Fence(g.ctx); !a.failed("fence", err, guardedErrors...) {
			a.report(event{Verb: fenced, ID: id, N: token})
		}
	}
	stay := func() { time.Sleep(p.stay) }
	if a.object.slow {
		stay = func() { a.watch(g.hold.Done(), id, p.stay) }
	}
	if g.guard != nil && p.write {
		a.increment(g, id, stay)
	} else {
		stay()
	}
	a.attest(g, event{Verb: live, ID: id})
}

// attest reports e if the hold is live. It reads the clock first, so a pause in between can only
// make the report more modest.
func (a *actor) attest(g grant, e event) bool {
	if e.At = now(); g.hold.Err() != nil {
		return false
	}
	a.report(e)
	return true
}

// watch stays for d as code does that only selects on Done, and so depends on the lease's timer.
// In a process that has just been resumed no timer has fired yet. So an open channel vouches only
// for a moment several naps ago, each of which was a chance for the timer to run.
func (a *actor) watch(done <-chan struct{}, id string, d time.Duration) {
	const naps, nap = 8, 20 * time.Millisecond
	for end := time.Now().Add(d); time.Now().Before(end); {
		at := now()
		for range naps {
			time.Sleep(nap)
			select {
			case <-done:
				return
			default:
			}
		}
		a.report(event{At: at, Verb: live, ID: id})
	}
}

var guardedErrors = []error{rcoord.ErrLost, rcoord.ErrUnavailable, rcoord.ErrUnknownOutcome, context.DeadlineExceeded}

// increment reads the counter, stays, and writes it back one higher, whether or not the hold
// has lasted. Only the lock keeps that exact.
func (a *actor) increment(g grant, id string, stay func()) {
	b, counter := a.client.Redis().B(), a.Namespace.counter(a.object)
	replies, err := g.guard.Exec(g.ctx, b.Get().Key(counter).Build())
	if a.failed("exec", err, guardedErrors...) {
		return
	}
	n, err := replies[0].AsInt64()
	if !rueidis.IsRedisNil(err) && a.failed("read the counter", err) {
		return
	}
	stay()

	a.report(event{Verb: writing, ID: id, N: n + 1})
	_, err = g.guard.Exec(g.ctx,
		b.Set().Key(counter).Value(strconv.FormatInt(n+1, 10)).Build(),
		b.Rpush().Key(a.Namespace.journal(a.object)).Element(id).Build())
	switch {
	case !a.failed("exec", err, guardedErrors...):
		a.report(event{Verb: wrote, ID: id})
	case errors.Is(err, rcoord.ErrUnknownOutcome):
		a.report(event{Verb: unsure, ID: id, Text: err.Error()})
	default:
		a.report(event{Verb: unwritten, ID: id, Text: err.Error()})
	}
}
