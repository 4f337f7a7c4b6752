package conn

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redis/rueidis"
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

// NewCommit returns the Commit for a write to key. Call it before taking the write's connection.
func (s *Sender) NewCommit(key string) *Commit {
	s.Need(key) // The first census can then arrive before the write is due.
	return &Commit{sender: s, key: key, primary: s.viewOf(key).identity, began: time.Now()}
}

// Prepare comes just before the write is sent, and reports whether the Commands must follow it.
// After ErrMayBeDeposed, start again with a new Commit and a new connection.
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

// Send sends commands on the write's connection, and returns the result of the last.
type Send func(deadline time.Time, cmds ...rueidis.Completed) rueidis.RedisResult

// Confirm takes the answer to the last of the Commands, and returns nil if the write counts.
func (c *Commit) Confirm(ctx context.Context, last rueidis.RedisResult, send Send) error {
	s := c.sender
	for rewaits := 0; ; rewaits++ {
		f := c.Judge(last)
		if f.Err == nil {
			return nil
		}
		if f.Cause != Shortfall || c.ack.Strict() {
			return f.Explain()
		}
		c.report(f)
		need, err := s.awaitNeed(ctx, c.key)
		view := s.viewOf(c.key)
		replicaHangs := need == Needed && !c.ack.partlyMet(f) && !s.NeededSince(c.sent)
		switch {
		case err != nil || view.differs(c.primary) || replicaHangs || rewaits == maxRewaits:
			return f.Explain()
		case need == Unneeded && c.stillOnPrimary(send):
			return nil
		case need == Unneeded:
			return f.Explain()
		}
		c.Wait = view.wait
		c.sent = time.Now()
		last = send(c.sent.Add(c.Limit()), c.Commands(s.rdb.B())...)
	}
}

// report tells the watch of a Shortfall. A success says nothing: since Redis 7.2, a WAIT behind commands
// that changed nothing counts a replica that hangs.
func (c *Commit) report(f Fault) {
	s := c.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.watches[s.slots.Primary(c.key)]; w != nil {
		w.heard(c.sent, time.Now(), f)
	}
}

func (c *Commit) stillOnPrimary(send Send) bool {
	hello := send(time.Now().Add(Patience), c.sender.rdb.B().Arbitrary("HELLO").Build())
	return hello.NonRedisError() == nil && !saysReplica(hello)
}
