package harness

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/rcoord/rcoord/internal/support/localredis"
)

const (
	masterSet     = "rcoord"
	sentinelCount = 3

	// Sentinels are slow to suspect, so that a busy machine causes no failover. CrashFailover makes
	// one of them quick, and as it then asks for the others' votes alone, no election is split.
	calmDownAfter, quickDownAfter = "30000", "500"
)

// sentinel is a standalone primary with replicas, and Sentinels that say which is which.
type sentinel struct{ standalone }

func (s sentinel) start() error {
	if err := s.standalone.start(); err != nil {
		return err
	}
	host, port := s.nodes[0].hostPort()
	for range sentinelCount {
		node, err := s.launch(localredis.Config{Sentinel: true, Settings: []string{
			fmt.Sprintf("sentinel monitor %s %s %s 2", masterSet, host, port),
			fmt.Sprintf("sentinel down-after-milliseconds %s %s", masterSet, calmDownAfter),
			fmt.Sprintf("sentinel failover-timeout %s 3000", masterSet),
			fmt.Sprintf("sentinel parallel-syncs %s %d", masterSet, s.Spec.Replicas),
		}})
		if err != nil {
			return err
		}
		s.sentinels = append(s.sentinels, node)
		_ = node.Run("SENTINEL", "DEBUG", "INFO-PERIOD", "500") // Redis 6.2 lacks this, and takes 10 s to see a new role.
	}
	if err := each(s.sentinels, s.introduce); err != nil {
		return err
	}
	return s.settle()
}

// introduce sends the hello that n would send by itself within two seconds.
func (s sentinel) introduce(n *Node) error {
	id, err := n.Text("SENTINEL", "MYID")
	if err != nil {
		return err
	}
	hello := fmt.Sprintf("%s,%s,0,%s,%s,0", n.addr, id, masterSet, s.nodes[0].addr)
	others := slices.DeleteFunc(s.Sentinels(), func(other *Node) bool { return other == n })
	return runOn(others, "PUBLISH", "__sentinel__:hello", strings.ReplaceAll(hello, ":", ","))
}

func (s sentinel) primaries() ([]*Node, error) {
	primary, err := s.primary("")
	return []*Node{primary}, err
}

func (s sentinel) primary(string) (*Node, error) {
	addr, err := s.sentinels[0].Strings("SENTINEL", "GET-MASTER-ADDR-BY-NAME", masterSet)
	if err != nil {
		return nil, err
	}
	return s.nodeAt(net.JoinHostPort(addr[0], addr[1]))
}

func (s sentinel) promote(_ string, old *Node, crash bool) (err error) {
	leader := s.sentinels[0]
	if crash {
		old.Kill()
		err = leader.Run("SENTINEL", "SET", masterSet, "down-after-milliseconds", quickDownAfter, "quorum", "1")
		defer func() {
			err = errors.Join(err, leader.Run("SENTINEL", "SET", masterSet, "down-after-milliseconds", calmDownAfter, "quorum", "2"))
		}()
	} else {
		err = retry(Patience, func() error { return leader.Run("SENTINEL", "FAILOVER", masterSet) })
	}
	if err != nil {
		return err
	}
	return awaitEach(s.sentinels, func(watcher *Node) error {
		// This changes when the Sentinel tells its clients, which is later than it starts to name the new primary.
		state, err := masterState(watcher)
		if _, port := old.hostPort(); state["port"] == port {
			return fmt.Errorf("the Sentinel at %s still names %s", watcher.addr, old.addr)
		}
		return err
	})
}

func (s sentinel) settle() error {
	return retry(Patience, func() error {
		primary, err := s.primary("")
		if err != nil {
			return err
		}
		replicas, _ := s.replicas(primary)
		return errors.Join(
			each(replicas, func(n *Node) error { return errors.Join(demote(n, primary), n.follows(primary)) }),
			each(s.sentinels, func(watcher *Node) error { return s.watches(watcher, primary) }),
		)
	})
}

// demote makes n a replica of primary, as the Sentinels would after some ten seconds.
func demote(n, primary *Node) error {
	host, port := primary.hostPort()
	info, err := n.Info("replication")
	if err != nil || info["master_port"] == port {
		return err
	}
	return errors.Join(
		n.Run("REPLICAOF", host, port),
		n.Run("CONFIG", "REWRITE"),
		n.Run("CLIENT", "KILL", "TYPE", "normal"),
		n.Run("CLIENT", "KILL", "TYPE", "pubsub"),
	)
}

func masterState(watcher *Node) (map[string]string, error) {
	reply, err := watcher.Do("SENTINEL", "MASTER", masterSet)
	if err != nil {
		return nil, err
	}
	return reply.AsStrMap()
}

// watches fails unless watcher is at rest, and knows primary, its replicas and the other Sentinels.
func (s sentinel) watches(watcher, primary *Node) error {
	state, err := masterState(watcher)
	if _, port := primary.hostPort(); state["port"] != port || state["flags"] != "master" {
		return errors.Join(err, fmt.Errorf("the Sentinel at %s is not ready: %v", watcher.addr, state))
	}
	return errors.Join(reaches(watcher, "REPLICAS", s.Spec.Replicas), reaches(watcher, "SENTINELS", sentinelCount-1))
}

// reaches fails unless watcher has heard from so many peers of a kind, and is connected to them.
// A Sentinel that has long seen a replica as a primary would undo that replica's next promotion.
func reaches(watcher *Node, kind string, want int) error {
	reply, err := watcher.Do("SENTINEL", kind, masterSet)
	peers, _ := reply.ToArray()
	for _, peer := range peers {
		if state, _ := peer.AsStrMap(); state["runid"] != "" && !strings.Contains(state["flags"], ",") && state["role-reported"] != "master" {
			want--
		}
	}
	if want != 0 {
		return errors.Join(err, fmt.Errorf("the Sentinel at %s does not reach all its %s: %s", watcher.addr, kind, reply.String()))
	}
	return nil
}
