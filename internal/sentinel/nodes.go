package sentinel

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
)

type dialFunc = func(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error)

// nodes knows, for each address that a client has dialled, whether it answers.
type nodes struct {
	innerDial dialFunc

	mu     sync.Mutex
	byAddr map[string]*node
}

// node stands for the connections and dials to one address. They end when its ctx does.
type node struct {
	ctx        context.Context
	disconnect context.CancelFunc
	// unansweredSince is when the first dial or write since the last read began, or nil.
	unansweredSince atomic.Pointer[time.Time]
}

func newNodes(option rueidis.ClientOption) *nodes {
	return &nodes{innerDial: dialFuncOf(option), byAddr: map[string]*node{}}
}

// dialFuncOf returns a function that dials as rueidis would with these options.
func dialFuncOf(option rueidis.ClientOption) dialFunc {
	if option.DialCtxFn != nil {
		return option.DialCtxFn
	}
	return func(ctx context.Context, addr string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
		switch {
		case option.DialFn != nil: //nolint:staticcheck // A caller may still set it.
			return option.DialFn(addr, dialer, config) //nolint:staticcheck // As above.
		case config != nil:
			tlsDialer := &tls.Dialer{NetDialer: dialer, Config: config}
			return tlsDialer.DialContext(ctx, "tcp", addr)
		}
		return dialer.DialContext(ctx, "tcp", addr)
	}
}

func newNode() *node {
	ctx, disconnect := context.WithCancel(context.Background())
	return &node{ctx: ctx, disconnect: disconnect}
}

func (n *nodes) at(addr string) *node {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.byAddr[addr] == nil {
		n.byAddr[addr] = newNode()
	}
	return n.byAddr[addr]
}

// disconnectSilent ends the connections and dials to the silent nodes. Those can be dialled again, but
// count as silent until they answer.
func (n *nodes) disconnectSilent() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for addr, old := range n.byAddr {
		if !old.isSilent() {
			continue
		}
		old.disconnect()
		fresh := newNode()
		fresh.unansweredSince.Store(old.unansweredSince.Load())
		n.byAddr[addr] = fresh
	}
}

// dial is the client's DialCtxFn. The dial and its connection end when their node is disconnected.
func (n *nodes) dial(ctx context.Context, addr string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
	target := n.at(addr)
	target.expectAnswer()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	unregisterCancel := context.AfterFunc(target.ctx, cancel)
	defer unregisterCancel()
	inner, err := n.innerDial(ctx, addr, dialer, config)
	if err != nil {
		return nil, err
	}
	unregisterClose := context.AfterFunc(target.ctx, func() { _ = inner.Close() })
	return &conn{Conn: inner, node: target, unregister: unregisterClose}, nil
}

func (n *node) expectAnswer() {
	// The Load spares most writes a look at the clock and an allocation.
	if n.unansweredSince.Load() == nil {
		n.unansweredSince.CompareAndSwap(nil, new(time.Now()))
	}
}

func (n *node) isSilent() bool {
	since := n.unansweredSince.Load()
	return since != nil && time.Since(*since) >= silenceLimit
}

// conn is a connection that tells its node of every write and read.
type conn struct {
	net.Conn
	node       *node
	unregister func() bool // stops the node from closing the connection
}

func (c *conn) Write(p []byte) (int, error) {
	c.node.expectAnswer()
	return c.Conn.Write(p)
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.node.unansweredSince.Store(nil)
	}
	return n, err
}

func (c *conn) Close() error {
	c.unregister()
	return c.Conn.Close()
}
