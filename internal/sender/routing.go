package sender

import (
	"context"
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/task"
	"github.com/rcoord/rcoord/internal/timeheap"
	"github.com/rcoord/rcoord/internal/topology"
)

// routeOf returns the lane for a call. Until the need is decided, the call is held back instead.
func (s *Sender) routeOf(c *Call, now time.Time) (route, Need) {
	if c.watch != nil {
		return route{addr: c.watch.addr, acked: c.Acked}, Unneeded
	}
	addr := c.node
	if addr == "" {
		addr = s.slots.Primary(c.Keys[0])
	}
	need := s.need(c, addr, now)
	return route{addr: addr, acked: need != Unneeded}, need
}

// need returns whether a call to the server at addr has to wait for a replica.
func (s *Sender) need(c *Call, addr string, now time.Time) Need {
	ack := s.config.Ack
	switch {
	case !c.Acked || ack.Replicas == 0:
		return Unneeded
	case ack.Strict():
		return Needed
	case c.AckedOnlyIfStrict:
		return Unneeded
	case c.asking && !s.slots.IsPrimary(addr):
		// A Cluster never fails over a primary that has yet to get its first slot.
		return Unneeded
	}
	return s.needAt(addr, c.Keys[0], now)
}

// needAt returns the need of a primary by default. The first time, it starts to watch its replicas.
func (s *Sender) needAt(addr, key string, now time.Time) Need {
	w := s.watches[addr]
	if w == nil {
		if s.closed || topology.Node(s.rdb, addr) == nil {
			return Needed // That lane sends nothing until the primary is known.
		}
		w = s.watch(addr)
	}
	w.key = key
	if w.roundBegan.IsZero() {
		w.beginRound(now)
	}
	return w.need(now)
}

func (s *Sender) watch(addr string) *replicaWatch {
	w := &replicaWatch{sender: s, addr: addr}
	s.watches[addr] = w
	return w
}

// maxFormerIDs bounds the replication ids that are kept of servers that are no longer primaries.
const maxFormerIDs = 16

// hasWatched reports whether the client has known a primary by a replication id.
func (s *Sender) hasWatched(id string) bool {
	if id == "" {
		return false
	}
	for _, w := range s.watches {
		if w.id == id {
			return true
		}
	}
	return slices.Contains(s.formerIDs, id)
}

// unwatch stops the watch of a server that is no longer a primary.
func (s *Sender) unwatch(w *replicaWatch, now time.Time) {
	w.noteEndOfNeed(now)
	w.stop()
	delete(s.watches, w.addr)
	if len(s.formerIDs) == maxFormerIDs {
		s.formerIDs = s.formerIDs[1:]
	}
	s.formerIDs = append(s.formerIDs, w.id)
}

// waitAt returns the Wait for a write to the primary at addr.
func (s *Sender) waitAt(addr string, now time.Time) Wait {
	wait := Wait{ack: s.config.Ack, expected: 1}
	if w := s.watches[addr]; w != nil {
		wait.expected = w.expected(now)
	}
	return wait
}

// inherit has a Sender that stands in for a closed one start from what that knew of the replicas.
// It still takes a census before its first write.
func (s *Sender) inherit(closed *Sender) {
	closed.mu.Lock()
	defer closed.mu.Unlock()
	for addr, old := range closed.watches {
		w := s.watch(addr)
		w.replicas = old.replicas
		w.counted = false
		w.command = old.command
		w.waitRefusedAt = old.waitRefusedAt
		w.zeroMeansLag = old.zeroMeansLag
		w.loggedGone = old.loggedGone
	}
}

// Need returns whether a write to key would now have to wait for a replica.
func (s *Sender) Need(key string) Need {
	ack := s.config.Ack
	if ack.Replicas == 0 {
		return Unneeded
	}
	if ack.Strict() {
		return Needed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	addr := s.slots.Primary(key)
	if s.watches[addr] == nil && topology.Node(s.rdb, addr) == nil {
		return Unasked
	}
	return s.needAt(addr, key, time.Now())
}

// NeededSince reports whether writes to some primary have stopped waiting for its replica since t.
func (s *Sender) NeededSince(t time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.neededUntil.After(t)
}

// awaitNeed is Need that waits until the need is decided.
func (s *Sender) awaitNeed(ctx context.Context, key string) (Need, error) {
	began := time.Now()
	for tries := 1; ; tries++ {
		need := s.Need(key)
		switch {
		case need.Decided():
			return need, nil
		case s.tasks.Context().Err() != nil:
			return need, errs.ErrClosed
		case need == Unasked && time.Since(began) > Patience, time.Since(began) > 2*Limit:
			return need, errs.ErrSilent
		case !task.Sleep(ctx, Pause(tries)):
			return need, errs.Unanswered(ctx)
		}
	}
}

// reroute follows a change of the slot map: it leaves the servers that are no longer primaries.
func (s *Sender) reroute() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for r, l := range s.lanes {
		l.deposed = r.addr != "" && !s.slots.IsPrimary(r.addr)
		if l.deposed {
			l.forgetRedirects()
			l.replace(l.shared)
		}
	}
	var held []*Call
	for addr, w := range s.watches {
		held = slices.AppendSeq(held, w.held.All())
		if !s.slots.IsPrimary(addr) {
			s.unwatch(w, now)
		}
	}
	for _, c := range held {
		c.forgetRedirect()
		s.enqueue(c, now)
	}
	s.moveQueued(now)
	s.sweepBy(now)
}

// moveQueued moves the calls that wait in a lane which is no longer theirs.
func (s *Sender) moveQueued(now time.Time) {
	type queued struct {
		call *Call
		in   route
	}
	// Routing can add lanes and calls, so it does not happen while they are being listed.
	var all []queued
	for r, l := range s.lanes {
		for _, queue := range [...]*timeheap.Heap[*Call]{&l.urgent, &l.normal} {
			for c := range queue.All() {
				all = append(all, queued{c, r})
			}
		}
	}
	for _, q := range all {
		if r, need := s.routeOf(q.call, now); r != q.in || !need.Decided() {
			s.enqueue(q.call, now)
		}
	}
}
