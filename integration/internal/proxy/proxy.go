// Package proxy stands between Redis clients and loopback servers, and breaks things on demand.
//
// One Proxy serves any number of nodes, so it can carry all of one client's traffic on every
// topology: give rueidis [Proxy.Dial] as its DialCtxFn, or point a URL at [Proxy.Addr].
//
// Faults of the link last until [Proxy.Heal]:
//
//	p.Cut()              // connections close, new ones are refused
//	p.BlackHole()        // sockets stay open, nothing moves; Heal delivers what was waiting
//	p.SetLatency(d)      // in each direction
//	p.KillAll()          // connections close once; also KillSubscribers
//
// Rules pick out single commands, their replies, or pushes:
//
//	rule := p.Once(proxy.DropReply, proxy.Script(), proxy.Touching(name)) // or Always
//	<-rule.Hit()
//	rule.Release()       // ends the rule, and lets go of what it holds back
//
// Every command is logged:
//
//	p.ResetLog()
//	n := p.Count(proxy.Script("release"), proxy.Touching(name))
//
// The proxy reads RESP, so it cannot carry TLS.
package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"
)

// everyNode stands for all nodes in the map of faults.
const everyNode = ""

type fault uint8

const (
	healthy fault = iota
	blackHole
	cut
)

// Proxy is a fault proxy. Its methods are safe for concurrent use.
type Proxy struct {
	running sync.WaitGroup

	mu        sync.Mutex
	closed    bool
	listeners map[string]net.Listener // by node
	links     map[*link]struct{}
	accepted  int
	faults    map[string]fault // by node
	healed    chan struct{}    // closed and replaced by Heal
	latency   time.Duration
	redirect  string // where new connections go, if not to the node that they ask for
	rules     []*Rule
	log       []*Command
	unlogged  bool
}

// New returns a Proxy that listens nowhere yet.
func New() *Proxy {
	return &Proxy{
		listeners: map[string]net.Listener{},
		links:     map[*link]struct{}{},
		faults:    map[string]fault{},
		healed:    make(chan struct{}),
	}
}

// Addr returns the loopback address that leads to node, which must be a loopback ip:port too.
func (p *Proxy) Addr(node string) (string, error) {
	if target, err := netip.ParseAddrPort(node); err != nil || !target.Addr().IsLoopback() {
		return "", fmt.Errorf("proxy: %q is not a loopback ip:port", node)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return "", net.ErrClosed
	}
	if p.listeners[node] == nil {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", err
		}
		p.listeners[node] = listener
		p.running.Go(func() { p.accept(listener, node) })
	}
	return p.listeners[node].Addr().String(), nil
}

// Dial connects to node through the proxy. It has the type of rueidis's DialCtxFn.
func (p *Proxy) Dial(ctx context.Context, node string, dialer *net.Dialer, secure *tls.Config) (net.Conn, error) {
	if secure != nil {
		return nil, errors.New("proxy: cannot carry TLS")
	}
	if fault, _ := p.faultOf(node); fault == cut {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	addr, err := p.Addr(node)
	if err != nil {
		return nil, err
	}
	return dialer.DialContext(ctx, "tcp", addr)
}

// Redirect leads every new connection to node, as an address does that has moved. Open ones stay.
func (p *Proxy) Redirect(node string) error {
	if _, err := p.Addr(node); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.redirect = node
	return nil
}

func (p *Proxy) accept(listener net.Listener, asked string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		node := cmp.Or(p.redirect, asked)
		p.mu.Unlock()
		server, err := net.Dial("tcp", node)
		if err != nil {
			_ = client.Close()
			continue
		}
		k := newLink(p, node, client, server)
		if !p.admit(k) {
			k.close()
			continue
		}
		p.running.Go(func() {
			k.run()
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.links, k)
		})
	}
}

func (p *Proxy) admit(k *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || max(p.faults[everyNode], p.faults[k.node]) == cut {
		return false
	}
	p.accepted++
	k.id = p.accepted
	p.links[k] = struct{}{}
	return true
}

func (p *Proxy) faultOf(node string) (f fault, healed <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(p.faults[everyNode], p.faults[node]), p.healed
}

func (p *Proxy) setFault(f fault, nodes []string) {
	if len(nodes) == 0 {
		nodes = []string{everyNode}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, node := range nodes {
		p.faults[node] = f
	}
}

// Cut closes the connections to the given nodes, or to all, and refuses new ones until Heal.
func (p *Proxy) Cut(nodes ...string) {
	p.setFault(cut, nodes)
	p.kill(func(k *link) bool { return len(nodes) == 0 || slices.Contains(nodes, k.node) })
}

// BlackHole silences the connections to the given nodes, or to all, old and new, with their
// sockets open. As with TCP, what was sent meanwhile arrives after Heal, even if its sender has
// hung up; call KillAll first to lose it.
func (p *Proxy) BlackHole(nodes ...string) { p.setFault(blackHole, nodes) }

// SetLatency delays everything by d in each direction.
func (p *Proxy) SetLatency(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latency = d
}

func (p *Proxy) due() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Now().Add(p.latency)
}

// Heal ends every cut, black hole and latency. Rules stay.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.faults)
	p.latency = 0
	close(p.healed)
	p.healed = make(chan struct{})
}

// KillAll closes every connection, and returns how many there were.
func (p *Proxy) KillAll() int { return p.kill(func(*link) bool { return true }) }

// KillSubscribers closes the connections that have subscribed to anything but Sentinel's
// events, and returns how many there were.
func (p *Proxy) KillSubscribers() int {
	return p.kill(func(k *link) bool { return k.subscriber.Load() })
}

func (p *Proxy) kill(chosen func(*link) bool) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for k := range p.links {
		if chosen(k) {
			k.close()
			delete(p.links, k)
			n++
		}
	}
	return n
}

// Conns returns how many connections are open.
func (p *Proxy) Conns() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.links)
}

// Close closes everything, and returns once the proxy's goroutines have ended.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.closed = true
	for _, listener := range p.listeners {
		_ = listener.Close()
	}
	p.mu.Unlock()
	p.KillAll()
	p.running.Wait()
}
