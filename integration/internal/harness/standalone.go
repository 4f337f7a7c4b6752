package harness

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// standalone is one primary with any number of replicas.
type standalone struct{ *Deployment }

// leader returns a standalone primary.
func (d *Deployment) leader() *Node { return cmp.Or(d.promoted.Load(), d.nodes[0]) }

func (s standalone) start() error {
	if err := s.addNode(); err != nil {
		return err
	}
	for range s.Spec.Replicas {
		if err := s.addNode("replicaof " + strings.Replace(s.nodes[0].addr, ":", " ", 1)); err != nil {
			return err
		}
	}
	return s.settle()
}

func (s standalone) primaries() ([]*Node, error) { return []*Node{s.leader()}, nil }

func (s standalone) primary(string) (*Node, error) { return s.leader(), nil }

func (s standalone) replicas(primary *Node) ([]*Node, error) {
	return slices.DeleteFunc(s.Nodes(), func(n *Node) bool { return n == primary }), nil
}

func (s standalone) promote(_ string, old *Node, crash bool) error {
	replicas, _ := s.replicas(old)
	if len(replicas) != 1 {
		return errors.New("harness: a standalone server has no failover unless it has one replica")
	}
	next := replicas[0]
	var err error
	if crash {
		old.Kill()
		err = next.Run("REPLICAOF", "NO", "ONE")
	} else if err = old.Run("FAILOVER"); err == nil {
		err = retry(Patience, func() error { return old.follows(next) })
	}
	if err != nil {
		return err
	}
	s.promoted.Store(next)
	return runOn(s.nodes, "CONFIG", "REWRITE") // The roles must survive a restart.
}

func (s standalone) settle() error {
	primary := s.leader()
	replicas, _ := s.replicas(primary)
	return awaitEach(replicas, func(n *Node) error { return errors.Join(demote(n, primary), n.follows(primary)) })
}
