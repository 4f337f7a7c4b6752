package harness

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/rcoord/rcoord/internal/support/localredis"
)

// Topology is an arrangement of servers.
type Topology string

// The topologies.
const (
	Standalone Topology = "standalone" // one primary
	Sentinel   Topology = "sentinel"   // one primary, watched by three Sentinels
	Cluster    Topology = "cluster"    // three primaries
)

// Spec describes servers to start.
type Spec struct {
	// Topology is by default the run's.
	Topology Topology
	// Replicas is the number for each primary. Sentinel and Cluster have at least one.
	Replicas int
	// Persistent keeps every acknowledged write across a restart.
	Persistent bool
	// TLS makes every port speak TLS only, with a self-signed certificate.
	TLS bool
	// Mutual, with TLS, makes every port demand that certificate of its clients too.
	Mutual bool
	// Settings are further lines of redis.conf, for all but the Sentinels.
	Settings []string
}

// Deployment is a running topology. A method that takes a key acts on the shard of that key;
// outside a Cluster any key will do.
type Deployment struct {
	Spec
	// CertFile is the certificate that clients must trust, if the Spec asks for TLS.
	CertFile string
	// KeyFile is its key.
	KeyFile string

	shape     shape
	shared    bool
	plain     Flavour // what the servers need of any client
	binary    string
	tls       *tls.Config
	common    []string // settings for every process
	nodes     []*Node
	sentinels []*Node
	cleanups  []func()
	promoted  atomic.Pointer[Node] // a standalone primary, after a failover
}

// shape is what differs between topologies.
type shape interface {
	start() error
	primaries() ([]*Node, error)
	primary(key string) (*Node, error)
	replicas(primary *Node) ([]*Node, error)
	// promote returns once a replica has replaced old, which crash says to kill.
	promote(key string, old *Node, crash bool) error
	// settle returns once the nodes, all of them running, agree and replicate.
	settle() error
}

var errShared = errors.New("harness: this would disturb other tests; use harness.Private")

func deploy(binary string, spec Spec) (*Deployment, error) {
	d := &Deployment{Spec: spec, binary: binary}
	d.shape = map[Topology]shape{Standalone: standalone{d}, Sentinel: sentinel{standalone{d}}, Cluster: cluster{d}}[spec.Topology]
	if d.shape == nil {
		return nil, fmt.Errorf("harness: unknown topology %q", spec.Topology)
	}
	var err error
	if spec.TLS {
		err = d.certify()
	}
	if err == nil {
		err = d.shape.start()
	}
	if err != nil {
		d.Close()
		return nil, fmt.Errorf("start %s: %w", spec.Topology, err)
	}
	return d, nil
}

func (d *Deployment) launch(config localredis.Config) (*Node, error) {
	config.Binary, config.TLS, config.Settings = d.binary, d.TLS, slices.Concat(d.common, config.Settings)
	server, err := localredis.Start(config)
	if err != nil {
		return nil, err
	}
	d.cleanups = append(d.cleanups, server.Close)
	return &Node{Server: server, addr: server.Addr(), tls: d.tls}, nil
}

func (d *Deployment) addNode(settings ...string) error {
	// A first sync through a file starts at once; the file must go, or a restart would load it.
	settings = append(settings, "repl-diskless-sync no", "rdb-del-sync-files yes")
	if d.Persistent {
		// Without fsync a write still survives the process, which is all that is killed here.
		settings = append(settings, "appendonly yes", "appendfsync no")
	}
	node, err := d.launch(localredis.Config{Settings: append(settings, d.Settings...)})
	if err == nil {
		d.nodes = append(d.nodes, node)
	}
	return err
}

func (d *Deployment) nodeAt(addr string) (*Node, error) {
	if i := slices.IndexFunc(d.nodes, func(n *Node) bool { return n.addr == addr }); i >= 0 {
		return d.nodes[i], nil
	}
	return nil, fmt.Errorf("harness: no node at %s", addr)
}

// Close kills every server.
func (d *Deployment) Close() {
	for _, cleanup := range slices.Backward(d.cleanups) {
		cleanup()
	}
}

// URL returns a URL for rcoord.Dial or rueidis.ParseURL.
func (d *Deployment) URL() string {
	seeds, query := d.nodes[:1], url.Values{}
	switch d.Topology {
	case Sentinel:
		seeds = d.sentinels
		query.Set("master_set", masterSet)
	case Cluster:
		if !d.shared { // A client dials every seed, and shared servers never fail.
			seeds = d.nodes
		}
	case Standalone:
		seeds = []*Node{d.leader()}
	}
	for _, n := range seeds[1:] {
		query.Add("addr", n.addr)
	}
	u := url.URL{Scheme: "redis", Host: seeds[0].addr, RawQuery: query.Encode()}
	if d.TLS {
		u.Scheme = "rediss"
	}
	return u.String()
}

// Nodes returns the primaries and replicas, running or not.
func (d *Deployment) Nodes() []*Node { return slices.Clone(d.nodes) }

// Sentinels returns the Sentinels.
func (d *Deployment) Sentinels() []*Node { return slices.Clone(d.sentinels) }

// Primaries returns the present primaries.
func (d *Deployment) Primaries() ([]*Node, error) { return d.shape.primaries() }

// Primary returns the present primary for key.
func (d *Deployment) Primary(key string) (*Node, error) { return d.shape.primary(key) }

// Replicas returns the running replicas for key.
func (d *Deployment) Replicas(key string) ([]*Node, error) {
	primary, err := d.Primary(key)
	if err != nil {
		return nil, err
	}
	replicas, err := d.shape.replicas(primary)
	return slices.DeleteFunc(replicas, func(n *Node) bool { return !n.alive() }), err
}

// OnAll sends a command, such as SCRIPT FLUSH or CONFIG SET, to every running primary and replica.
func (d *Deployment) OnAll(args ...string) error {
	if d.shared {
		return errShared
	}
	return runOn(d.nodes, args...)
}

// Calls counts, by lower-case name, the commands that servers ran without error. Those that
// scripts called are among them.
type Calls map[string]int

// Scripts returns how many scripts ran.
func (c Calls) Scripts() int { return c["eval"] + c["evalsha"] }

// ResetCalls sets the servers' counts to zero.
func (d *Deployment) ResetCalls() error { return d.OnAll("CONFIG", "RESETSTAT") }

// Calls returns the primaries' own counts since ResetCalls. Asking adds to hello, info and cluster.
func (d *Deployment) Calls() (Calls, error) {
	if d.shared {
		return nil, errShared
	}
	primaries, err := d.Primaries()
	if err != nil {
		return nil, err
	}
	calls := Calls{}
	return calls, each(primaries, func(n *Node) error {
		stats, err := n.Info("commandstats")
		for name, line := range stats {
			calls[strings.TrimPrefix(name, "cmdstat_")] += statistic(line, "calls") - statistic(line, "failed_calls")
		}
		return err
	})
}

// statistic reads one number from a line such as calls=2,usec=15.
func statistic(line, name string) int {
	_, rest, _ := strings.Cut(","+line, ","+name+"=")
	text, _, _ := strings.Cut(rest, ",")
	n, _ := strconv.Atoi(text)
	return n
}

// Logs returns the last lines of every server's and Sentinel's log, for explaining a failure.
func (d *Deployment) Logs() string {
	const shown = 30
	var all strings.Builder
	for _, n := range slices.Concat(d.nodes, d.sentinels) {
		if n.Server != nil {
			lines := slices.Collect(strings.Lines(n.Log()))
			fmt.Fprintf(&all, "%s:\n%s", n.addr, strings.Join(lines[max(0, len(lines)-shown):], ""))
		}
	}
	return all.String()
}
