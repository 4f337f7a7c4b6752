// Package engine runs a client: it feeds the machines of packages wait and lease, and carries out
// what they decide.
//
// An [Engine] has one mutex, one agenda of timers, and no goroutine, clock or connection of its
// own: those are its [Ports]. So the same code runs on Redis, in a [Client], and in the simulator.
// Each operation returns at once, and later calls its done function, exactly once. That call is made
// with the mutex held, so it must neither block nor call the Engine. Holders, loggers and observers
// are called without the mutex.
package engine

import (
	"container/list"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/listen"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/timeheap"
	"github.com/rcoord/rcoord/internal/wait"
)

// Ports is the world outside an Engine. No method may block or call the Engine.
type Ports interface {
	Now() time.Time
	Since(time.Time) time.Duration
	// WakeAt has Tick called at a time, in place of any earlier wish.
	WakeAt(time.Time)
	// Submit, Cancel, Need and NeededSince are those of [sender.Sender].
	Submit(*sender.Call)
	Cancel(c *sender.Call, onlyUnsent bool) (sender.Reply, bool)
	Need(key string) sender.Need
	NeededSince(time.Time) bool
	// Listen and Tracks are those of [listen.Hub].
	Listen(store.Target, func(listen.Event)) (stop func())
	Tracks() bool
}

type phase uint8

const (
	running  phase = iota
	stopping       // no more acquires but those of ronce functions; holders have been told, and their holds are still renewed
	closed
)

// Engine is the waiting and holding of one client.
type Engine struct {
	ports  Ports
	config Config
	id     string
	epoch  time.Time

	abandoned atomic.Bool // Close has ended a grant

	mu           sync.Mutex
	phase        phase
	timers       timeheap.Heap[ticker]
	wakeAt       time.Time
	first, after []func() // to be called once the mutex is free
	waiting      *wait.Client
	names        map[store.Object]*name
	named        uint64  // how many names there have been
	spare        []*name // idle, to be used again
	inboxes      map[string]*inbox
	grants       int
	confirming   list.List // of *Acquisition: those with a request in flight, outside the queue
	tracked      int
	ops          int      // requests that somebody waits for
	releases     int      // of those
	onQuiet      []func() // see WhenQuiet
	onReleased   []func() // see WhenReleased
	slots        []string
	made         int // slots
	requests     uint64
	endless      []string // the keys without a TTL that were logged last
	warnings     warnings
	refusals     refusals
}

// ticker is something with a timer.
type ticker interface{ tick(now time.Time) }

type timer = timeheap.Entry[ticker]

type tickFunc func(now time.Time)

func (fn tickFunc) tick(now time.Time) { fn(now) }

const retryPause = 250 * time.Millisecond

// later has a request that failed in the background tried again.
func (e *Engine) later(now time.Time, retry tickFunc) {
	e.timers.Set(&timer{Value: retry}, now.Add(retryPause))
}

// New returns an Engine for the client with the given unique id.
func New(ports Ports, id string, config Config) *Engine {
	return &Engine{
		ports: ports, config: config, id: id, epoch: ports.Now(), waiting: wait.NewClient(id, config.Label),
		names: map[store.Object]*name{}, inboxes: map[string]*inbox{}, warnings: warnings{},
	}
}

// ID returns the client's unique id.
func (e *Engine) ID() string { return e.id }

// Config returns the client's options, which nothing may change.
func (e *Engine) Config() *Config { return &e.config }

func (e *Engine) lock() (now time.Time) {
	e.mu.Lock()
	return e.ports.Now()
}

// unlock ends every entry into the engine.
func (e *Engine) unlock(now time.Time) {
	for w := e.waiting.Served(); w != nil; w = e.waiting.Served() {
		w.Caller.Served(now)
	}
	if next := e.timers.Next(); !next.IsZero() && (e.wakeAt.IsZero() || next.Before(e.wakeAt)) {
		e.wakeAt = next
		e.ports.WakeAt(next)
	}
	if e.onQuiet != nil && e.quiet() {
		e.after, e.onQuiet = append(e.after, e.onQuiet...), nil
	}
	if e.onReleased != nil && e.released() {
		e.after, e.onReleased = append(e.after, e.onReleased...), nil
	}
	after := append(e.first, e.after...)
	e.first, e.after = nil, nil
	e.mu.Unlock()
	for _, fn := range after {
		fn()
	}
}

// maxTicks bounds the time for which Tick keeps the mutex.
const maxTicks = 512

// Tick does what is due.
func (e *Engine) Tick() {
	now := e.lock()
	defer e.unlock(now)
	e.wakeAt = time.Time{}
	for n := 0; n < maxTicks && e.timers.Due(now); n++ {
		e.timers.Pop().tick(now)
	}
}

// Op is a request that somebody waits for.
type Op struct {
	engine *Engine
	call   sender.Call
	slot   string
	done   func(now time.Time, r sender.Reply, err error)
}

// Request sends a request. If one that must not run twice fails after it may have run, the error
// matches ErrUnknownOutcome.
func (e *Engine) Request(r store.Request, done func(sender.Reply, error)) *Op {
	defer e.unlock(e.lock())
	return e.request(r, "", func(_ time.Time, r sender.Reply, err error) { done(r, err) })
}

// request sends r in the given idempotency slot, if it needs one, or else in any free one.
func (e *Engine) request(r store.Request, slot string, done func(time.Time, sender.Reply, error)) *Op {
	op := &Op{engine: e, done: done}
	if r.NotIdempotent && r.Script != nil {
		if last := len(e.slots) - 1; slot == "" && last >= 0 {
			op.slot, e.slots = e.slots[last], e.slots[:last]
		} else if slot == "" {
			e.made++
			op.slot = e.id + "/" + strconv.Itoa(e.made)
		}
		e.requests++
		r = r.InSlot(slot+op.slot, e.requests)
	}
	op.call.Request = r
	op.submit()
	return op
}

func (op *Op) submit() {
	op.call.Done = op.answered
	op.engine.ops++
	if op.call.Cleanup {
		op.engine.releases++
	}
	op.engine.ports.Submit(&op.call)
}

func (op *Op) answered(r sender.Reply, err error) {
	now := op.engine.lock()
	defer op.engine.unlock(now)
	op.end(now, r, err)
}

func (op *Op) end(now time.Time, r sender.Reply, err error) {
	e := op.engine
	e.ops--
	if op.call.Cleanup {
		e.releases--
	}
	if op.slot != "" {
		e.slots = append(e.slots, op.slot)
	}
	if err != nil && r.MaybeRan && op.call.NotIdempotent {
		err = errs.Both(errs.ErrUnknownOutcome, err)
	}
	op.done(now, r, err)
}

// Cancel fails the request with unanswered, unless it has ended. It does nothing on a nil Op.
func (op *Op) Cancel(_, unanswered error) {
	if op != nil {
		now := op.engine.lock()
		defer op.engine.unlock(now)
		op.cancel(now, unanswered)
	}
}

func (op *Op) cancel(now time.Time, err error) {
	if r, ok := op.engine.ports.Cancel(&op.call, false); ok {
		op.end(now, r, err)
	}
}
