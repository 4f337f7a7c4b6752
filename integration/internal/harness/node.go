package harness

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/support/localredis"
)

// Node is one server or Sentinel.
type Node struct {
	// Server can Kill, Stop, Restart and Signal the process. It is nil in Docker.
	*localredis.Server

	addr string
	id   string // in a Cluster
	tls  *tls.Config
}

// Addr returns the node's ip:port.
func (n *Node) Addr() string { return n.addr }

func (n *Node) hostPort() (host, port string) {
	host, port, _ = net.SplitHostPort(n.addr) // The harness wrote the address.
	return host, port
}

func (n *Node) alive() bool { return n.Server == nil || n.Running() }

// Pause freezes the server with SIGSTOP. A paused replica stays connected, and acknowledges nothing.
func (n *Node) Pause() error { return pause(n.Pid()) }

// Resume lets a paused server go on.
func (n *Node) Resume() error { return resume(n.Pid()) }

// Do sends one command to this node, on a connection of its own, and follows no redirect.
func (n *Node) Do(args ...string) (rueidis.RedisMessage, error) {
	option := rueidis.ClientOption{
		InitAddress: []string{n.addr}, TLSConfig: n.tls, ClientSetInfo: rueidis.DisableClientSetInfo,
		ForceSingleClient: true, DisableCache: true, DisableRetry: true, PipelineMultiplex: -1,
	}
	shrink(&option)
	rdb, err := rueidis.NewClient(option)
	if rdb != nil {
		defer rdb.Close()
	}
	var reply rueidis.RedisMessage
	if err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		reply, err = rdb.Do(ctx, rdb.B().Arbitrary(args...).Build()).ToMessage()
	}
	if err != nil {
		return reply, fmt.Errorf("%s on %s: %w", strings.Join(args, " "), n.addr, err)
	}
	return reply, nil
}

// Run is Do for a command whose reply does not matter.
func (n *Node) Run(args ...string) error {
	_, err := n.Do(args...)
	return err
}

// Text is Do for a command that answers with a string.
func (n *Node) Text(args ...string) (string, error) {
	reply, err := n.Do(args...)
	if err != nil {
		return "", err
	}
	text, err := reply.ToString()
	return strings.TrimPrefix(text, "txt:"), err // rueidis keeps the format of a verbatim string
}

// Strings is Do for a command that answers with a list of strings.
func (n *Node) Strings(args ...string) ([]string, error) {
	reply, err := n.Do(args...)
	if err != nil {
		return nil, err
	}
	return reply.AsStrSlice()
}

// Info returns the fields of a section of INFO.
func (n *Node) Info(section string) (map[string]string, error) {
	text, err := n.Text("INFO", section)
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields, err
}

// follows fails unless n is a replica of primary, with its link up and counted by WAIT.
func (n *Node) follows(primary *Node) error {
	own, err := n.Info("replication")
	if err != nil {
		return err
	}
	if _, port := primary.hostPort(); own["master_port"] != port || own["master_link_status"] != "up" {
		return fmt.Errorf("%s does not follow %s: %v", n.addr, primary.addr, own)
	}
	theirs, err := primary.Text("INFO", "replication")
	if _, port := n.hostPort(); err == nil && !strings.Contains(theirs, "port="+port+",state=online") {
		return fmt.Errorf("%s is not online at %s", n.addr, primary.addr)
	}
	return err
}

// each calls fn for the nodes that are running.
func each(nodes []*Node, fn func(*Node) error) error {
	var errs []error
	for _, n := range nodes {
		if n.alive() {
			errs = append(errs, fn(n))
		}
	}
	return errors.Join(errs...)
}

func runOn(nodes []*Node, args ...string) error {
	return each(nodes, func(n *Node) error { return n.Run(args...) })
}

// awaitEach waits until check passes for all running nodes at once.
func awaitEach(nodes []*Node, check func(*Node) error) error {
	return retry(Patience, func() error { return each(nodes, check) })
}
