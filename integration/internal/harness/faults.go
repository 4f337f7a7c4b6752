package harness

import (
	"errors"
	"fmt"
	"strconv"
)

// victim returns the primary for key, if it is this test's to harm.
func (d *Deployment) victim(key string) (*Node, error) {
	if d.shared {
		return nil, errShared
	}
	return d.Primary(key)
}

// Restart kills the primary for key and starts it again, too fast for a failover, and returns once
// it serves. Its data is gone unless the Spec is Persistent.
func (d *Deployment) Restart(key string) error {
	primary, err := d.victim(key)
	if err != nil {
		return err
	}
	if err := primary.Restart(); err != nil || d.Topology != Cluster {
		return err
	}
	return awaitEach(d.nodes, clusterOK)
}

// Failover hands key's shard to a replica, as an operator would, and returns once every
// Sentinel or Cluster node names the new primary. Under Sentinel the old primary goes on taking
// writes, which are lost, for some ten seconds or until Settle. A standalone primary becomes a
// replica and keeps its connections; its clients need a [proxy.Proxy.Redirect].
func (d *Deployment) Failover(key string) error { return d.failover(key, false) }

// CrashFailover kills the primary for key, and returns once the Sentinels or the Cluster have
// noticed and all name a new one. The old primary stays down until Settle.
func (d *Deployment) CrashFailover(key string) error { return d.failover(key, true) }

func (d *Deployment) failover(key string, crash bool) error {
	old, err := d.victim(key)
	if err != nil {
		return err
	}
	return d.shape.promote(key, old, crash)
}

// CutReplication keeps the replicas for key from hearing of any further write, until
// HealReplication or Settle. They can still be promoted; under Sentinel, for five seconds.
func (d *Deployment) CutReplication(key string) error {
	primary, err := d.victim(key)
	if err != nil {
		return err
	}
	replicas, err := d.Replicas(key)
	if err != nil {
		return err
	}
	// With a wrong password the replicas cannot come back, yet nothing else about them changes.
	return errors.Join(
		runOn(replicas, "CONFIG", "SET", "masterauth", "wrong"),
		runOn(replicas, "CLIENT", "KILL", "TYPE", "master"),
		primary.Run("CLIENT", "KILL", "TYPE", "replica"),
	)
}

// HealReplication undoes CutReplication. It does not wait for replicas to catch up; Settle does.
func (d *Deployment) HealReplication() error { return d.OnAll("CONFIG", "SET", "masterauth", "") }

// Settle starts the servers that are down, heals replication, and returns once every node
// agrees on the primaries and every replica is in step. Call it between failovers.
func (d *Deployment) Settle() error {
	for _, n := range append(d.Nodes(), d.sentinels...) {
		if !n.alive() {
			if err := n.Restart(); err != nil {
				return err
			}
		}
	}
	if err := retry(Patience, d.HealReplication); err != nil {
		return err
	}
	return d.shape.settle()
}

// Replicated returns once the running replicas for key have all that their primary has now.
func (d *Deployment) Replicated(key string) error {
	primary, err := d.Primary(key)
	if err != nil {
		return err
	}
	replicas, err := d.Replicas(key)
	if err != nil {
		return err
	}
	want, err := offset(primary)
	if err != nil {
		return err
	}
	return awaitEach(replicas, func(n *Node) error {
		have, err := offset(n)
		if err == nil && have < want {
			return fmt.Errorf("%s is at offset %d of %d", n.addr, have, want)
		}
		return errors.Join(err, n.follows(primary))
	})
}

func offset(n *Node) (int, error) {
	info, err := n.Info("replication")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(info["master_repl_offset"])
}
