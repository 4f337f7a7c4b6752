//go:build unix

package faults

import (
	"errors"
	"slices"
	"time"

	"github.com/rcoord/rcoord/integration/internal/harness"
)

const (
	// noticeReplica is the 3 s within which a client notices a replica that has come, and some time
	// for a busy machine. Until then the default promises nothing of a failover.
	noticeReplica = 4 * time.Second
	// longestLag is below the 2.5 s after which a client does without a replica that has disconnected.
	longestLag = 2 * time.Second
)

var (
	failover = &fault{"planned failover", onServer, promote(func(tr *trial, b blow) error {
		return tr.env.Failover(b.key)
	})}
	crashFailover = &fault{"crash failover", onServer, promote(func(tr *trial, b blow) error {
		return tr.crash(b, func() {})
	})}

	// The old primary lives on as a replica, and keeps its connections.
	movedAddress = &fault{"moved address", onServer, promote(func(tr *trial, b blow) error {
		return errors.Join(tr.env.Failover(b.key), tr.redirect())
	})}
	crashMove = &fault{"moved address, after a crash", onServer, promote(func(tr *trial, b blow) error {
		return errors.Join(tr.crash(b, func() {}), tr.redirect())
	})}
	// The old primary dies, and for a while nothing tells its connections.
	silentMove = &fault{"moved address, after a silent death", onServer, promote(func(tr *trial, b blow) error {
		old, err := tr.env.Primary(b.key)
		if err != nil {
			return err
		}
		silence := func() {
			for _, link := range tr.crew.links {
				link.BlackHole(old.Addr())
			}
		}
		err = errors.Join(tr.crash(b, silence), tr.redirect())
		time.Sleep(b.length)
		for _, link := range tr.crew.links {
			link.Heal()
		}
		return err
	})}
)

// promotes reports whether the fault replaces a primary by its replica.
func (f *fault) promotes() bool {
	return slices.Contains([]*fault{failover, crashFailover, movedAddress, crashMove, silentMove}, f)
}

// promote makes a fault of a change of primary, and records the time whose writes it may lose.
func promote(change func(*trial, blow) error) func(*trial, blow) error {
	return func(tr *trial, b blow) error {
		since := now()
		if err := tr.env.Replicated(b.key); err != nil {
			return err
		}
		err := tr.reshape(func() error { return change(tr, b) })
		if tr.ack != strictAck {
			tr.history.add(event{Since: since, At: now(), Verb: promoted})
		}
		return err
	}
}

// awaitReplicasNoticed comes before a promotion, while no fault keeps a client from its primary.
func (tr *trial) awaitReplicasNoticed() {
	if tr.ack == defaultAck && tr.replicaIsNew {
		time.Sleep(time.Until(tr.lastFaultEnded.Add(noticeReplica)))
	}
	tr.replicaIsNew = false
}

// crash has the replica fall behind, kills the primary, and has the replica promoted without what it
// lacks. The replica is stalled, and half of the time it is also disconnected. That is left out while a
// worker restarts: to a new client, a replica that has just disconnected is gone like any other.
func (tr *trial) crash(b blow, beforeDeath func()) error {
	began := time.Now()
	stall, err := tr.env.StallReplication(b.key)
	if err != nil {
		return err
	}
	if oneIn(b.rng, 2) && !b.besideRestart {
		if err := tr.env.CutReplication(b.key); err != nil {
			return err
		}
	}
	// Some lags outlast the second for which a write waits.
	time.Sleep(between(b.rng, 50*time.Millisecond, pick(b.rng, []time.Duration{shortLease / 2, shortLease * 3 / 2})))
	if time.Since(began) > longestLag {
		tr.history.note("the machine was too slow to crash the primary in time")
		return errors.Join(stall.End(), tr.env.HealReplication())
	}
	beforeDeath()
	if err := stall.Crash(); err != nil {
		return err
	}
	return tr.env.CrashFailover(b.key)
}

// redirect has every client's address lead to the present primary.
func (tr *trial) redirect() error {
	primary, err := tr.env.Primary("")
	if err != nil {
		return err
	}
	for _, link := range tr.crew.links {
		err = errors.Join(err, link.Redirect(primary.Addr()))
	}
	return errors.Join(err, tr.link.Redirect(primary.Addr()))
}

// movingAddress is a primary and its replica behind one address, as managed services have them.
var movingAddress = harness.Spec{Topology: harness.Standalone, Replicas: 1}
