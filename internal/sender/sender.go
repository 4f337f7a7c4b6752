// Package sender sends a client's requests to Redis, and deals with what goes wrong on the way.
//
// Calls wait in a lane for each primary, and a bounded number of goroutines send them as
// pipelines: at once while there is room, in batches under load. No call has a goroutine or a
// timer of its own.
//
// A lane keeps one of rueidis's dedicated connections. So the application's traffic stands
// before no renewal, WAIT has somewhere to block, and the lane can leave a server that is silent
// or no longer the primary, even on a borrowed client. While it cannot get one it uses the shared
// connections, and never with a deadline, which would fail the application's commands too.
//
// Slowness is not failure: a reply counts for as long as its call lasts. When a connection is
// silent and a new one answers, the calls are sent again on that, and the first answer wins.
//
// A write that has to survive a failover goes by a second lane, which ends each pipeline with a
// WAIT. By default that is only so while the primary has a replica that answers, which a
// replicaWatch finds out. A write that was not acknowledged never counts as done: if the replica
// turns out to have gone, the write is sent again, by then perhaps to a new primary.
package sender

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
	"github.com/rcoord/rcoord/internal/timeheap"
	"github.com/rcoord/rcoord/internal/topology"
)

// sweepEvery is how often limits and silence are looked for, while anything is on its way.
const sweepEvery = 50 * time.Millisecond

// Config is what a Sender needs to know of its client.
type Config struct {
	ID     string
	Prefix string
	Ack    Ack
	Log    *slog.Logger
	// Reopen, if set, makes the rueidis client for releases that come after Close.
	Reopen func() (rueidis.Client, error)
}

// inbox returns the client's inbox for a key, as scripts take it.
func (c Config) inbox(mode store.Mode, key string) string {
	return string(mode) + mode.Inbox(c.Prefix, c.ID, key)
}

// Sender sends the requests of one client.
type Sender struct {
	rdb    rueidis.Client
	config Config
	slots  *topology.SlotMap
	tasks  *task.Group
	mode   atomic.Pointer[store.Mode] // nil until it is known
	inbox  string                     // outside a Cluster
	late   lateSender

	finished chan struct{}

	mu          sync.Mutex // never held during I/O or a call's Done
	closed      bool
	worked      bool                     // a request has been answered
	lanes       map[route]*lane          // nil once finished
	watches     map[string]*replicaWatch // by the address of the primary
	formerIDs   []string                 // the replication ids of the watches that have ended
	neededUntil time.Time                // when writes to some primary last stopped waiting for its replica
	limits      timeheap.Heap[*Call]
	pausing     timeheap.Heap[*Call]
	timer       *time.Timer
	sweepAt     time.Time // zero unless the timer is set
}

// New returns a Sender. It does no I/O.
func New(rdb rueidis.Client, config Config) *Sender {
	s := &Sender{rdb: rdb, config: config, inbox: config.inbox(store.Single, ""), tasks: task.NewGroup(), lanes: map[route]*lane{}}
	s.watches = map[string]*replicaWatch{}
	s.late.turn, s.finished = make(chan struct{}, 1), make(chan struct{})
	s.slots = topology.NewSlotMap(rdb, s.tasks, config.Prefix+"rcoord:link:"+config.ID)
	s.slots.Watch(s.reroute, func() bool { return false })
	return s
}

// SlotMap returns the client's map of a Cluster.
func (s *Sender) SlotMap() *topology.SlotMap { return s.slots }

// Mode returns how messages travel, once a request has been answered.
func (s *Sender) Mode() store.Mode {
	if mode := s.mode.Load(); mode != nil {
		return *mode
	}
	return store.Single
}

// markAuthTransient takes a refusal of credentials that have worked for a passing one: they are being rotated,
// or a node's ACL is yet to be applied.
func (s *Sender) markAuthTransient(f rediserr.Fault) rediserr.Fault {
	f.Transient = f.DeniesEveryKey && s.worked
	return f
}

// Explain is [Fault.Explain] for the error of a command that the client sent some other way.
// Only a refused login is excused: that scripts have worked says nothing of the right to that command.
func (s *Sender) Explain(err error) error {
	f := rediserr.Classify(err)
	if code := rediserr.Code(err); code != "WRONGPASS" && code != "NOAUTH" {
		return f.Explain()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.markAuthTransient(f).Explain()
}

// Submit has a call sent. It does not block, nor call Done itself.
func (s *Sender) Submit(c *Call) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.Inbox && s.config.Ack.IfPresent {
		// The grant that a step brings needs the first census, so that travels just before the step.
		s.needAt(s.slots.Primary(c.Keys[0]), c.Keys[0], now)
	}
	s.begin(c, now)
	s.enqueue(c, now)
}

// begin starts a call's clock and its limit.
func (s *Sender) begin(c *Call, now time.Time) {
	c.Begin(now)
	c.place.Value, c.limit.Value = c, c
	if c.Until.IsZero() {
		s.limits.Set(&c.limit, s.deadline(c))
	}
	s.sweepBy(now.Add(sweepEvery))
}

// deadline returns when a call that is no renewal is given up.
func (s *Sender) deadline(c *Call) time.Time {
	if c.Acked && s.config.Ack.Strict() {
		return c.began.Add(Limit + ackedInFlight*s.config.Ack.Timeout)
	}
	if c.extendedTo.After(c.began.Add(Limit)) {
		return c.extendedTo
	}
	return c.began.Add(Limit)
}

// Cancel ends a call, and returns what is known of it. If it reports false, Done is on its way.
// With onlyUnsent it leaves alone a call of which a copy has been sent.
func (s *Sender) Cancel(c *Call, onlyUnsent bool) (Reply, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.over || onlyUnsent && c.attempts > 0 {
		return Reply{}, false
	}
	c.end()
	reply, _ := c.GiveUp()
	return reply, true
}

func (c *Call) end() {
	c.over = true
	c.place.Remove()
	c.limit.Remove()
}

func (s *Sender) enqueue(c *Call, now time.Time) {
	if s.closed {
		c.end()
		go s.afterClose(c)
		return
	}
	if c.NotIdempotent && (c.maybeRan || c.out > 0) {
		// Any later, and Redis may have forgotten the first copy by the time that this one comes.
		last := timeheap.Earlier(s.deadline(c), c.sent.Add(store.Window))
		if s.limits.Set(&c.limit, last); !now.Before(last) {
			c.place.Remove()
			s.sweepBy(now)
			return
		}
	}
	r, need := s.routeOf(c, now)
	if !need.Decided() {
		w := s.watches[r.addr]
		w.held.Set(&c.place, c.began)
		if need == Leaving {
			w.outlastGrace(c)
		}
		return
	}
	l := s.lanes[r]
	if l == nil {
		l = newLane(s, r)
		s.lanes[r] = l
	}
	switch {
	case !c.Repeatable() && l.connecting(now):
		// With ConnLifetime, rueidis may send a request twice on a shared connection.
		s.pause(c, now.Add(Pause(2)))
	case !c.Until.IsZero():
		l.urgent.Set(&c.place, c.Until)
		l.hurry(c, now)
	case c.Cleanup || c.watch != nil:
		l.urgent.Set(&c.place, c.began)
	default:
		l.normal.Set(&c.place, c.began)
	}
	l.wake(now)
}

func (s *Sender) pause(c *Call, until time.Time) {
	s.pausing.Set(&c.place, until)
	s.sweepBy(until)
}

// Spare gives up the idle connections that the shared ones can stand in for, until the next call.
func (s *Sender) Spare() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.lanes {
		if l.canShare() && len(l.wire.flights) == 0 {
			l.replace(l.shared)
		}
	}
}

func (s *Sender) sweepBy(at time.Time) {
	if s.lanes == nil || !s.sweepAt.IsZero() && !s.sweepAt.After(at) {
		return
	}
	if s.sweepAt = at; s.timer == nil {
		s.timer = time.AfterFunc(time.Until(at), s.sweep)
	} else {
		s.timer.Reset(time.Until(at))
	}
}

// result is the end of a call, to be told once the mutex is free.
type result struct {
	call  *Call
	reply Reply
	err   error
}

func giveUp(c *Call) result {
	c.end()
	reply, err := c.GiveUp()
	return result{c, reply, err}
}

func tell(results []result) {
	for _, r := range results {
		r.call.Done(r.reply, r.err)
	}
}

// sweep ends the calls that are past their limit, and resumes whatever has paused.
func (s *Sender) sweep() {
	var ended []result
	primary, _ := s.sentinelPrimary()
	s.mu.Lock()
	now := time.Now()
	s.sweepAt = time.Time{}
	for s.limits.Due(now) {
		ended = append(ended, giveUp(s.limits.Pop()))
	}
	for s.pausing.Due(now) {
		s.enqueue(s.pausing.Pop(), now)
	}
	if s.pausing.Len() > 0 {
		s.sweepBy(timeheap.Earlier(s.pausing.Next(), now.Add(sweepEvery)))
	}
	for r, l := range s.lanes {
		if l.follow(primary); l.sweep(now) {
			s.sweepBy(now.Add(sweepEvery))
		} else if l.deposed {
			l.close()
			delete(s.lanes, r)
		}
	}
	s.finish()
	s.mu.Unlock()
	tell(ended)
}

// Close fails the calls with ErrClosed, but for releases, and returns what waits for the connections
// to close and the goroutines to end. Renewals must have been cancelled.
func (s *Sender) Close() (wait func()) {
	var ended []result
	s.mu.Lock()
	s.closed = true
	for _, w := range s.watches {
		w.stop()
	}
	for _, c := range slices.Collect(s.limits.All()) {
		switch {
		case !c.Cleanup:
			r := giveUp(c)
			r.err = errs.ErrClosed
			ended = append(ended, r)
		case c.out == 0: // One that has left keeps its connection: a second copy could not vouch for the hold.
			s.enqueue(c, time.Now())
		}
	}
	s.finish()
	s.mu.Unlock()
	tell(ended)
	return func() {
		<-s.finished
		s.tasks.Stop()
	}
}

// finish closes the lanes of a closed Sender, once its last release has ended.
func (s *Sender) finish() {
	if !s.closed || s.lanes == nil || s.limits.Len() > 0 {
		return
	}
	for _, l := range s.lanes {
		l.close()
	}
	if s.lanes = nil; s.timer != nil {
		s.timer.Stop()
	}
	close(s.finished)
}
