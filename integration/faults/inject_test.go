//go:build unix

package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

// scope is what a fault strikes.
type scope int

const (
	onLink    scope = iota // one worker's connections
	onProcess              // one worker
	onServer               // the shard of one key
)

// fault is a kind of fault. inject returns once it has ended.
type fault struct {
	name   string
	scope  scope
	inject func(*trial, blow) error
}

// blow is one injection of a fault.
type blow struct {
	*fault
	worker int           // the victim, unless that is a server
	key    string        // picks the server
	length time.Duration // for the faults that do not end by themselves
	rng    *rand.Rand

	besideRestart bool // the other fault of its step replaces a worker
}

func (b blow) String() string {
	if b.scope == onServer {
		return fmt.Sprintf("%s at %s", b.name, b.key)
	}
	return fmt.Sprintf("%s on worker %d", b.name, b.worker)
}

var (
	droppedRequests = &fault{"dropped requests", onLink, meddle(proxy.DropRequest, proxy.Script(), 20)}
	droppedReplies  = &fault{"dropped replies", onLink, meddle(proxy.DropReply, proxy.Script(), 20)}
	droppedMessages = &fault{"dropped messages", onLink, meddle(proxy.DropPush, proxy.Message(), 2)}
	lateRequests    = &fault{"delayed requests", onLink, meddle(proxy.HoldRequest, proxy.Script(), 20)}
	lateReplies     = &fault{"delayed replies", onLink, meddle(proxy.HoldReply, proxy.Script(), 20)}

	latency = &fault{"slow link", onLink, func(tr *trial, b blow) error {
		link := tr.crew.links[b.worker]
		link.SetLatency(between(b.rng, shortLease/50, shortLease/2))
		time.Sleep(b.length)
		link.Heal()
		return nil
	}}
	blackHole = &fault{"black hole", onLink, func(tr *trial, b blow) error {
		link := tr.crew.links[b.worker]
		link.BlackHole()
		time.Sleep(b.length)
		if oneIn(b.rng, 3) {
			link.KillAll() // What was sent meanwhile is lost rather than late.
		}
		link.Heal()
		return nil
	}}
	killedConnections = &fault{"killed connections", onLink, func(tr *trial, b blow) error {
		link := tr.crew.links[b.worker]
		link.KillSubscribers()
		time.Sleep(b.length / 4)
		link.Cut()
		time.Sleep(b.length / 2)
		link.Heal()
		return nil
	}}

	killedWorker = &fault{"kill -9 of a worker", onProcess, func(tr *trial, b blow) error {
		tr.crew.replace(b.worker)
		return nil
	}}
	pausedWorker = &fault{"SIGSTOP of a worker", onProcess, func(tr *trial, b blow) error {
		process := tr.crew.process(b.worker)
		process.Pause()
		time.Sleep(b.length)
		process.Resume()
		return nil
	}}

	scriptFlush = &fault{"SCRIPT FLUSH", onServer, func(tr *trial, _ blow) error {
		return tr.env.OnAll("SCRIPT", "FLUSH")
	}}
	restart = &fault{"server restart", onServer, func(tr *trial, b blow) error {
		return tr.reshape(func() error { return tr.env.Restart(b.key) })
	}}

	stalledServer = &fault{"stalled server", onServer, func(tr *trial, b blow) error {
		primary, err := tr.env.Primary(b.key)
		if err != nil {
			return err
		}
		err = primary.Pause()
		time.Sleep(b.length)
		return errors.Join(err, primary.Resume())
	}}
	rotation = &fault{"rotated credentials", onServer, func(tr *trial, b blow) error {
		return tr.rotate(fmt.Sprint(b.rng.Uint64()), b.length)
	}}

	migration = &fault{"slot migration", onServer, func(tr *trial, b blow) error {
		m, err := tr.env.BeginMigration(b.key)
		if err != nil {
			return err
		}
		const batches = 4
		for range batches {
			time.Sleep(b.length / batches)
			if _, err := m.MoveSome(1 + b.rng.IntN(4)); err != nil {
				return err
			}
		}
		return m.Finish()
	}}

	// commonFaults are those that every topology can have.
	commonFaults = []*fault{
		droppedRequests, droppedReplies, droppedMessages, lateRequests, lateReplies, latency, blackHole,
		killedConnections, killedWorker, pausedWorker, scriptFlush, restart, stalledServer, rotation,
	}
)

// meddle applies action to one in n of what matches. The fault's time counts from its first hit.
func meddle(action proxy.Action, match proxy.Match, n int) func(*trial, blow) error {
	return func(tr *trial, b blow) error {
		rule := tr.crew.links[b.worker].Always(action, match, func(proxy.Command) bool { return oneIn(b.rng, n) })
		defer rule.Release()
		select {
		case <-rule.Hit():
			time.Sleep(b.length)
			return nil
		case <-time.After(2 * harness.Patience):
			return errors.New("the worker had no traffic to meddle with")
		}
	}
}

// reshape makes a change to the servers. It ends when the primary has its replica again, because
// until then WithReplicaAck lets nothing through.
func (tr *trial) reshape(change func() error) error {
	if err := persist(func() error { return durable(tr.env.Nodes()) }); err != nil {
		return err
	}
	tr.replicaIsNew = true
	if err := change(); err != nil {
		return err
	}
	return tr.env.Settle()
}

// durable fails while a node is making its append-only file anew, as one does after a full
// resynchronisation. Killed then, it would come back without what it has acknowledged.
func durable(nodes []*harness.Node) error {
	for _, n := range nodes {
		info, err := n.Info("persistence")
		if err != nil {
			return err
		}
		if info["aof_enabled"] != "1" || info["aof_rewrite_in_progress"] != "0" || info["aof_rewrite_scheduled"] != "0" {
			return fmt.Errorf("%s has no complete append-only file", n.Addr())
		}
	}
	return nil
}
