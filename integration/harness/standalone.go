package harness

import (
	"errors"
	"slices"
	"strings"
)

// standalone is one primary, the first node, with any number of replicas.
type standalone struct{ *Deployment }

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

func (s standalone) primaries() ([]*Node, error) { return []*Node{s.nodes[0]}, nil }

func (s standalone) primary(string) (*Node, error) { return s.nodes[0], nil }

func (s standalone) replicas(primary *Node) ([]*Node, error) {
	return slices.DeleteFunc(s.Nodes(), func(n *Node) bool { return n == primary }), nil
}

func (standalone) promote(string, *Node, bool) error {
	return errors.New("harness: a standalone server has no failover")
}

func (s standalone) settle() error {
	return awaitEach(s.nodes[1:], func(n *Node) error { return n.follows(s.nodes[0]) })
}
