package conn

import (
	"context"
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
	sent    time.Time
}

// identity tells a key's primary from the one that replaces it, as far as a client can.
type identity struct{ addr, sentinelAddr, replicationID string }

// NewCommit returns the Commit for a write to key that is about to be sent, followed by the Commands.
func (s *Sender) NewCommit(key string) *Commit {
	c := &Commit{sender: s, key: key}
	c.sent = time.Now()
	c.primary, c.Wait = s.primaryOf(key)
	return c
}

func (s *Sender) primaryOf(key string) (identity, Wait) {
	var id identity
	id.sentinelAddr, _ = s.sentinelPrimary()
	id.addr = s.slots.Primary(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.watches[id.addr]; w != nil {
		id.replicationID = w.id
	}
	return id, s.waitAt(id.addr, time.Now())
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
		need, err := s.AwaitNeed(ctx, c.key)
		primary, wait := s.primaryOf(c.key)
		replicaHangs := need == Needed && !c.ack.partlyMet(f) && !s.NeededSince(c.sent)
		switch {
		case err != nil || primary != c.primary || replicaHangs || rewaits == maxRewaits:
			return f.Explain()
		case need == Unneeded && c.stillOnPrimary(send):
			return nil
		case need == Unneeded:
			return f.Explain()
		}
		c.Wait = wait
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
	if w := s.watches[c.primary.addr]; w != nil {
		w.heard(c.sent, time.Now(), f)
	}
}

func (c *Commit) stillOnPrimary(send Send) bool {
	hello := send(time.Now().Add(Patience), c.sender.rdb.B().Arbitrary("HELLO").Build())
	return hello.NonRedisError() == nil && !saysReplica(hello)
}
