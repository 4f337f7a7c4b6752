package engine

import (
	"container/list"
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/listen"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/wait"
)

// maxSpare bounds the idle names that are kept, to spare most acquires their allocation.
const maxSpare = 128

// maxEndless bounds the memory for logging each key without a TTL only once.
const maxEndless = 256

// name connects the queue for one object to the ports.
type name struct {
	engine     *Engine
	object     store.Object
	serial     uint64
	queue      wait.Queue
	timer      timer
	step       *sender.Call // in flight
	onAnswer   func(sender.Reply, error)
	mode       store.Mode
	answeredAt time.Time

	inbox   *inbox
	place   *list.Element // in the inbox
	unwatch func()        // set while the queue watches a foreign holder
	watches int
}

func (e *Engine) name(o store.Object) *name {
	n := e.names[o]
	if n != nil {
		return n
	}
	if last := len(e.spare) - 1; last >= 0 {
		n, e.spare = e.spare[last], e.spare[:last]
	} else {
		n = &name{engine: e}
		n.timer.Value, n.onAnswer = n, n.answered
	}
	e.named++
	n.object, n.serial, n.answeredAt, e.names[o] = o, e.named, time.Time{}, n
	n.queue.Init(e.waiting, o)
	return n
}

func (n *name) tick(now time.Time) { n.advance(now) }

// advance carries out what the queue wants. It follows every event.
func (n *name) advance(now time.Time) {
	e := n.engine
	if n.queue.Unwanted() {
		if _, ok := e.ports.Cancel(n.step, true); ok {
			n.queue.Withdrawn()
		}
	}
	request, next := n.queue.Advance(now)
	if request.Script != nil {
		if e.phase == closed {
			request.Acked = false // A slow replica must not keep a leave from going out before the process exits.
		}
		n.step = &sender.Call{Request: request, Done: n.onAnswer}
		e.ports.Submit(n.step)
	}
	if n.timer.Remove(); !next.IsZero() {
		e.timers.Set(&n.timer, next)
	}
	if n.queue.Watching() != (n.unwatch != nil) {
		n.toggleWatch()
	}
	if n.queue.Resting() {
		n.step = nil
		n.inbox.detach(now, n)
	}
	if n.queue.Idle() && e.names[n.object] == n {
		if delete(e.names, n.object); len(e.spare) < maxSpare {
			e.spare = append(e.spare, n)
		}
	}
}

func (n *name) answered(r sender.Reply, err error) {
	e := n.engine
	now := e.lock()
	defer e.unlock(now)
	defer n.advance(now)
	result := wait.Result{Sent: r.Sent, MaybeRan: r.MaybeRan, Migrating: r.Migrating}
	var out store.Outcome
	if err == nil {
		out, err = r.Outcome(n.queue.Asked())
		result.MaybeRan = result.MaybeRan || err != nil
	}
	if err != nil {
		n.queue.Failed(now, result, err)
		return
	}
	date(out.Answers, r.Sent)
	var heardSince time.Time
	if n.mode, n.answeredAt = r.Mode, now; n.inbox == nil && slices.ContainsFunc(out.Answers, func(a store.Answer) bool { return a.Status == store.Queued }) {
		e.inbox(r.Mode, n.object.Key).attach(n)
	}
	if n.inbox != nil {
		heardSince = n.inbox.heardSince
	}
	n.queue.Replied(now, result, out, heardSince)
	if key := n.object.Key; out.Endless && !slices.Contains(e.endless, key) {
		e.endless = append(e.endless[max(len(e.endless)-maxEndless, 0):], key)
		e.warn(now, "rcoord: waiting behind a key that has no TTL; it stays until it is deleted", "key", key)
	}
}

// toggleWatch starts or stops listening for the doings of a holder that sends no grant.
func (n *name) toggleWatch() {
	e := n.engine
	n.watches++
	if n.queue.Hears(false); n.unwatch != nil {
		n.unwatch()
		n.unwatch = nil
		return
	}
	target, this := n.object.Foreigners(n.mode), n.watches
	tracking := target.Kind == store.EagerKey
	if n.unwatch = func() {}; tracking && !e.ports.Tracks() {
		return
	}
	n.unwatch = e.ports.Listen(target, func(ev listen.Event) {
		now := e.lock()
		defer e.unlock(now)
		if n.watches != this {
			return
		}
		if ev.Signal != listen.Message {
			// Without the right to Redisson's channel there is nothing to poll for: only Java
			// would have published there and not to the inbox.
			n.queue.Hears(ev.Signal == listen.Up || ev.Signal == listen.Refused && !tracking)
		}
		if stillThere := tracking && ev.Signal == listen.Up && ev.Payload == "1"; !stillThere {
			n.queue.Touched(now)
			n.advance(now)
		}
	})
}

// vacate tells the queue that a granted ticket's hold is over.
func (e *Engine) vacate(now time.Time, t *wait.Ticket, fate wait.Fate) {
	if e.names[t.Claim.Object] != nil || t.NeedsVacate(fate) {
		n := e.name(t.Claim.Object)
		n.queue.Vacate(now, t, fate)
		n.advance(now)
	}
}

// endTurn sends the local waiters for a ticket's hold to the server's queue.
func (e *Engine) endTurn(now time.Time, t *wait.Ticket) {
	if t.InTurn() {
		n := e.names[t.Claim.Object]
		n.queue.EndTurn(now, t)
		n.advance(now)
	}
}
