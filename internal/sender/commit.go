package sender

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/topology"
)

// maxRewaits bounds how often a Commit is waited for again.
const maxRewaits = 2

// Commit is the wait for replicas of a write that goes on a connection of its own, as a transaction's
// does. Such a write cannot be sent again, so when a replica has left, its wait is repeated instead.
type Commit struct {
	Wait
	sender  *Sender
	key     string
	primary identity
	began   time.Time
	sent    time.Time
}

// ErrMayBeDeposed means that a Commit's connection may lead to a primary that has been replaced.
var ErrMayBeDeposed = errors.New("the primary may have been replaced")

// identity tells a key's primary from the one that replaces it. A field is empty if it is not known.
type identity struct{ addr, replicationID string }

// differs reports whether two identities are known to be of different servers. The address comes first,
// because the replication id is only as fresh as the last census.
func (id identity) differs(other identity) bool {
	if id.addr != "" && other.addr != "" {
		return id.addr != other.addr
	}
	return id.replicationID != "" && other.replicationID != "" && id.replicationID != other.replicationID
}

// primaryView is what a client knows of a key's primary at one moment.
type primaryView struct {
	identity
	wait        Wait
	lastLeaving time.Time
}

func (s *Sender) viewOf(key string) primaryView {
	sentinelAddr, _ := s.sentinelPrimary()
	addr := s.slots.Primary(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	view := primaryView{wait: s.waitAt(addr, time.Now())}
	view.addr = cmp.Or(addr, sentinelAddr)
	if w := s.watches[addr]; w != nil {
		view.replicationID = w.id
		view.lastLeaving = w.lastLeaving
	}
	return view
}

// NewCommit returns the Commit for a write to key. Call it before taking the write's connection: it
// waits while writes are held back for a replica that has left, so that those do not fill the pool.
func (s *Sender) NewCommit(ctx context.Context, key string) (*Commit, error) {
	// Asking also starts the first census, which can then arrive before the write is due.
	if s.Need(key) == Leaving {
		_, err := s.awaitNeed(ctx, key)
		if err != nil {
			return nil, err
		}
	}
	return &Commit{sender: s, key: key, primary: s.viewOf(key).identity, began: time.Now()}, nil
}

// Prepare comes just before the write is sent, and reports whether the Command must follow it.
// After ErrMayBeDeposed, start again with a new Commit, and take a connection anew.
func (c *Commit) Prepare(ctx context.Context) (waits bool, err error) {
	need, err := c.sender.awaitNeed(ctx, c.key)
	if err != nil {
		return false, err
	}
	view := c.sender.viewOf(c.key)
	if view.differs(c.primary) || view.lastLeaving.After(c.began) {
		return false, ErrMayBeDeposed
	}
	c.primary = view.identity
	c.Wait = view.wait
	c.sent = time.Now()
	return need == Needed, nil
}

// Send sends a command on the write's connection.
type Send func(deadline time.Time, cmd rueidis.Completed) rueidis.RedisResult

// Confirm takes the answer to the Command, and returns nil if the write counts.
func (c *Commit) Confirm(ctx context.Context, answer rueidis.RedisResult, send Send) error {
	s := c.sender
	sendWait := func(wait rueidis.Completed) rueidis.RedisResult { return send(c.sent.Add(c.Limit()), wait) }
	for rewaits := 0; ; rewaits++ {
		f := c.Finish(s.rdb.B(), answer, sendWait)
		if f.Err == nil {
			c.report(f)
			return nil
		}
		if f.Cause != rediserr.Shortfall || c.ack.Strict() {
			return f.Explain()
		}
		c.report(f)
		need, err := s.awaitNeed(ctx, c.key)
		if err != nil || rewaits == maxRewaits {
			return f.Explain()
		}
		view := s.viewOf(c.key)
		replicaHangs := need == Needed && !c.ack.partlyMet(f) && !s.NeededSince(c.sent)
		switch {
		case replicaHangs || view.differs(c.primary) && !c.isOn(view.replicationID, send):
			return f.Explain()
		case need == Unneeded && c.stillOnPrimary(send):
			return nil
		case need == Unneeded:
			return f.Explain()
		}
		c.primary = view.identity
		c.Wait = view.wait
		c.sent = time.Now()
		answer = sendWait(c.Command(s.rdb.B()))
	}
}

// report tells the watch what came of a wait. A success does not show that a replica is alive: since
// Redis 7.2, a WAIT behind commands that changed nothing counts one that hangs.
func (c *Commit) report(f rediserr.Fault) {
	s := c.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.watches[s.slots.Primary(c.key)]
	switch {
	case w == nil:
	case f.Err == nil:
		w.endExcuse(f.Acknowledged)
	default:
		w.heard(c.sent, time.Now(), f)
	}
}

// isOn reports whether the write's connection leads to the primary with a replication id. It may have
// found a new primary before the rest of the client did.
func (c *Commit) isOn(replicationID string, send Send) bool {
	if replicationID == "" {
		return false
	}
	reply, err := send(time.Now().Add(Patience), c.sender.rdb.B().Arbitrary("INFO", "replication").Build()).ToMessage()
	if err != nil {
		return false
	}
	own, _ := readInfo(reply)
	return own.id == replicationID
}

func (c *Commit) stillOnPrimary(send Send) bool {
	hello := send(time.Now().Add(Patience), c.sender.rdb.B().Arbitrary("HELLO").Build())
	return hello.NonRedisError() == nil && !topology.SaysReplica(hello)
}
