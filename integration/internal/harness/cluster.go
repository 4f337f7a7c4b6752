package harness

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rcoord/rcoord/internal/keys"
)

const (
	shards = 3

	// Nodes are slow to suspect each other, so that a busy machine causes no failover. The timeout
	// also paces their gossip, so it is lowered while the harness waits for a change to spread.
	calmNodeTimeout, quickNodeTimeout = "30000", "1000"
)

// cluster is a Redis Cluster.
type cluster struct{ *Deployment }

func (c cluster) start() error {
	for i := range shards * (1 + c.Spec.Replicas) {
		if err := c.addMember(); err != nil {
			return err
		}
		if err := c.join(i); err != nil {
			return err
		}
	}
	for i, n := range c.nodes[shards:] {
		if err := retry(Patience, func() error { return n.Run("CLUSTER", "REPLICATE", c.nodes[i%shards].id) }); err != nil {
			return err
		}
	}
	return c.settle()
}

func (c cluster) addMember() error {
	return c.addNode("cluster-enabled yes", "cluster-node-timeout "+calmNodeTimeout, "cluster-replica-validity-factor 0",
		"cluster-require-full-coverage no", "cluster-allow-replica-migration no",
		// A replica stays out of CLUSTER SLOTS until it has received something.
		"repl-ping-replica-period 1")
}

// AddShard adds a primary without slots to a Cluster, and one replica of it.
func (d *Deployment) AddShard() (*Node, error) {
	if d.shared {
		return nil, errShared
	}
	c, had := cluster{d}, len(d.nodes)
	err := errors.Join(c.addMember(), c.addMember())
	for i := had; err == nil && i < len(c.nodes); i++ {
		err = c.meet(i)
	}
	if err != nil {
		return nil, err
	}
	primary, replica := c.nodes[had], c.nodes[had+1]
	if err := retry(Patience, func() error { return replica.Run("CLUSTER", "REPLICATE", primary.id) }); err != nil {
		return nil, err
	}
	return primary, c.hurry(func(n *Node) error {
		_, err := c.view(n)
		return errors.Join(err, clusterOK(n), replica.follows(primary))
	})
}

// join gives node i its epoch and slots, and has it meet the others.
func (c cluster) join(i int) error {
	n := c.nodes[i]
	// Replicas get the lower epochs: Valkey can take news of a node whose epoch has fallen for stale.
	err := n.Run("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(shards*(1+c.Spec.Replicas)-i))
	if i < shards {
		add := []string{"CLUSTER", "ADDSLOTS"}
		for slot := i * keys.Slots / shards; slot < (i+1)*keys.Slots/shards; slot++ {
			add = append(add, strconv.Itoa(slot))
		}
		err = errors.Join(err, n.Run(add...))
	}
	return errors.Join(err, c.meet(i))
}

// meet learns node i's id, and has it meet each node before it, which is faster than gossip.
func (c cluster) meet(i int) (err error) {
	n := c.nodes[i]
	host, port := n.hostPort()
	n.id, err = n.Text("CLUSTER", "MYID")
	return errors.Join(err, runOn(c.nodes[:i], "CLUSTER", "MEET", host, port))
}

// member is a line of CLUSTER NODES.
type member struct {
	node    *Node
	primary string // the id of the node that it replicates, or "-"
	suspect bool
	slots   string // runs such as 0-5460, separated by spaces
}

func (m member) owns(slot int) bool {
	for run := range strings.FieldsSeq(m.slots) {
		from, to, isRange := strings.Cut(run, "-")
		if !isRange {
			to = from
		}
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(to)
		if first <= slot && slot <= last {
			return true
		}
	}
	return false
}

// view returns the Cluster as n sees it, in the order of c.nodes.
func (c cluster) view(n *Node) ([]member, error) {
	text, err := n.Text("CLUSTER", "NODES")
	if err != nil {
		return nil, err
	}
	members := make([]member, len(c.nodes))
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, " [") // slots in migration
		fields := strings.Fields(line)
		if i := slices.IndexFunc(c.nodes, func(n *Node) bool { return n.id == fields[0] }); i >= 0 {
			flags := strings.Split(fields[2], ",")
			suspect := slices.Contains(flags, "fail") || slices.Contains(flags, "fail?")
			members[i] = member{c.nodes[i], fields[3], suspect, strings.Join(fields[8:], " ")}
		}
	}
	if slices.Contains(members, member{}) {
		return nil, fmt.Errorf("%s does not know every node:\n%s", n.addr, text)
	}
	return members, nil
}

// choose returns the nodes that are wanted, as the first running node sees them.
func (c cluster) choose(wanted func(member) bool) ([]*Node, error) {
	i := slices.IndexFunc(c.nodes, (*Node).alive)
	if i < 0 {
		return nil, errors.New("harness: no node is running")
	}
	members, err := c.view(c.nodes[i])
	var nodes []*Node
	for _, m := range members {
		if wanted(m) {
			nodes = append(nodes, m.node)
		}
	}
	return nodes, err
}

func (c cluster) primaries() ([]*Node, error) {
	return c.choose(func(m member) bool { return m.slots != "" })
}

func (c cluster) primary(key string) (*Node, error) {
	owners, err := c.choose(func(m member) bool { return m.owns(int(keys.Slot(key))) })
	if len(owners) == 0 {
		return nil, errors.Join(err, fmt.Errorf("harness: no node serves %q", key))
	}
	return owners[0], nil
}

func (c cluster) replicas(primary *Node) ([]*Node, error) {
	return c.choose(func(m member) bool { return m.primary == primary.id })
}

// hurry waits until check passes for every running node, with gossip and suspicion sped up.
func (c cluster) hurry(check func(*Node) error) error {
	return errors.Join(c.setTimeout(quickNodeTimeout), awaitEach(c.nodes, check), c.setTimeout(calmNodeTimeout))
}

func (c cluster) setTimeout(ms string) error {
	return runOn(c.nodes, "CONFIG", "SET", "cluster-node-timeout", ms)
}

// left returns a check that a node no longer takes old for the owner of key.
func (c cluster) left(key string, old *Node) func(*Node) error {
	return func(n *Node) error {
		members, err := c.view(n)
		if err == nil && !slices.ContainsFunc(members, func(m member) bool { return m.node != old && m.owns(int(keys.Slot(key))) }) {
			return fmt.Errorf("%s still names %s for %q", n.addr, old.addr, key)
		}
		return err
	}
}

func (c cluster) promote(key string, old *Node, crash bool) error {
	replicas, err := c.Replicas(key)
	if len(replicas) == 0 {
		return errors.Join(err, fmt.Errorf("harness: %s has no running replica", old.addr))
	}
	// Primaries refuse a second vote on one shard for twice the timeout.
	if err := c.setTimeout(quickNodeTimeout); err != nil {
		return err
	}
	if crash {
		old.Kill()
	} else if err := replicas[0].Run("CLUSTER", "FAILOVER"); err != nil {
		return err
	}
	return c.hurry(c.left(key, old))
}

func clusterOK(n *Node) error {
	info, err := n.Text("CLUSTER", "INFO")
	if err == nil && !strings.Contains(info, "cluster_state:ok") {
		return fmt.Errorf("%s says that the Cluster is down", n.addr)
	}
	return err
}

func (c cluster) settle() error {
	return c.hurry(func(n *Node) error {
		if err := clusterOK(n); err != nil {
			return err
		}
		first, err := c.view(c.nodes[0])
		if err != nil {
			return err
		}
		own, err := c.view(n)
		if err != nil {
			return err
		}
		if !slices.Equal(own, first) || slices.ContainsFunc(own, func(m member) bool { return m.suspect }) {
			return fmt.Errorf("%s sees %v, %s sees %v", n.addr, own, c.nodes[0].addr, first)
		}
		return errors.Join(c.playsItsPart(n, own), c.listsAll(n))
	})
}

// playsItsPart fails unless n has slots or follows a primary.
func (c cluster) playsItsPart(n *Node, members []member) error {
	self := members[slices.Index(c.nodes, n)]
	if self.slots != "" {
		return nil
	}
	if i := slices.IndexFunc(c.nodes, func(other *Node) bool { return other.id == self.primary }); i >= 0 {
		return n.follows(c.nodes[i])
	}
	return fmt.Errorf("%s is neither a primary nor a replica", n.addr)
}

// listsAll fails unless n tells clients of every node.
func (c cluster) listsAll(n *Node) error {
	reply, err := n.Do("CLUSTER", "SLOTS")
	if err != nil {
		return err
	}
	listed := reply.String()
	if i := slices.IndexFunc(c.nodes, func(other *Node) bool { return !strings.Contains(listed, other.id) }); i >= 0 {
		return fmt.Errorf("%s does not list %s", n.addr, c.nodes[i].addr)
	}
	return nil
}
