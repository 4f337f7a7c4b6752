package virtual

import (
	"bytes"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/rcoord/rcoord/integration/internal/model"
)

// address is what errors name. Nothing is ever sent there.
var address = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}

// arriving is a request on its way, or the end of the stream if it has no Args.
type arriving struct {
	Request
	due time.Time
}

type leaving struct {
	data []byte
	due  time.Time
}

// conn is both ends of a connection. Writes never block.
type conn struct {
	session
	link *Link

	unparsed []byte
	inbound  []arriving
	outbound []leaving
	readable bytes.Buffer
	blocked  time.Time // in WAIT until then
	timer    *time.Timer

	wake     *sync.Cond
	deadline time.Time
	alarm    *time.Timer

	muted  bool // a black hole of its own
	closed bool // by the client
	ended  bool // by the server
}

func newConn(l *Link) *conn {
	c := &conn{link: l, wake: sync.NewCond(&l.server.mu)}
	c.timer = time.AfterFunc(0, func() { l.locked(c.pump) })
	c.alarm = time.AfterFunc(0, func() { l.locked(c.wake.Broadcast) })
	l.conns = append(l.conns, c)
	return c
}

func (c *conn) Read(p []byte) (int, error) {
	c.wake.L.Lock()
	defer c.wake.L.Unlock()
	for ; ; c.wake.Wait() {
		switch {
		case c.closed:
			return 0, failed("read", net.ErrClosed)
		case !c.deadline.IsZero() && !time.Now().Before(c.deadline):
			return 0, failed("read", os.ErrDeadlineExceeded)
		case c.readable.Len() > 0:
			return c.readable.Read(p)
		case c.ended:
			return 0, io.EOF
		}
	}
}

func (c *conn) Write(p []byte) (int, error) {
	c.wake.L.Lock()
	defer c.wake.L.Unlock()
	if c.closed {
		return 0, failed("write", net.ErrClosed)
	} else if c.ended {
		return 0, failed("write", syscall.EPIPE)
	}
	c.unparsed = append(c.unparsed, p...)
	for args, rest := parse(c.unparsed); args != nil; args, rest = parse(rest) {
		request := Request{Sent: time.Now(), Args: args}
		c.unparsed, c.link.requests = rest, append(c.link.requests, request)
		c.inbound = append(c.inbound, arriving{request, request.Sent.Add(c.link.up)})
	}
	c.pump()
	return len(p), nil
}

// Close lets what has been written arrive, unless the link is a black hole.
func (c *conn) Close() error {
	c.link.locked(func() {
		if c.closed = true; c.muted || c.link.condition == silent {
			c.inbound, c.muted = nil, false
		}
		c.inbound = append(c.inbound, arriving{due: time.Now().Add(c.link.up)})
		c.wake.Broadcast()
		c.pump()
	})
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.link.locked(func() {
		if c.deadline = t; t.IsZero() {
			c.alarm.Stop()
		} else {
			c.alarm.Reset(time.Until(t))
		}
	})
	return nil
}

func (c *conn) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c *conn) SetWriteDeadline(time.Time) error { return nil }
func (c *conn) LocalAddr() net.Addr              { return address }
func (c *conn) RemoteAddr() net.Addr             { return address }

func failed(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Addr: address, Err: err}
}

// parse returns the first command in data, if it is whole.
func parse(data []byte) (args []string, rest []byte) {
	length := func() int {
		line, after, whole := bytes.Cut(data, []byte("\r\n"))
		if !whole {
			return -1
		}
		n, err := strconv.Atoi(string(line[1:]))
		if err != nil {
			panic(err)
		}
		data = after
		return n
	}
	for range length() {
		n := length()
		if n < 0 || len(data) < n+2 {
			return nil, nil
		}
		args, data = append(args, string(data[:n])), data[n+2:]
	}
	return args, data
}

// pump moves whatever is due, and sets the timer for the rest.
func (c *conn) pump() {
	now, s := time.Now(), c.link.server
	flowing := func() bool { return !c.ended && !c.muted && c.link.condition != silent }
	turn := func() time.Time { return latest(c.inbound[0].due, latest(c.blocked, s.stalled)) }
	for flowing() && len(c.inbound) > 0 && !turn().After(now) {
		request := c.inbound[0].Request
		c.inbound = c.inbound[1:]
		c.arrive(request)
		s.settle()
	}
	if !flowing() {
		return
	}
	for len(c.outbound) > 0 && !c.outbound[0].due.After(now) {
		c.readable.Write(c.outbound[0].data)
		c.outbound = c.outbound[1:]
		c.wake.Broadcast()
	}
	if len(c.outbound) > 0 && (len(c.inbound) == 0 || c.outbound[0].due.Before(turn())) {
		c.timer.Reset(c.outbound[0].due.Sub(now))
	} else if len(c.inbound) > 0 {
		c.timer.Reset(turn().Sub(now))
	}
}

func (c *conn) arrive(request Request) {
	if request.Args == nil {
		c.end()
		return
	}
	trap := c.link.spring(request)
	if trap == nil || trap.fault == DropReply || trap.fault == MuteReply {
		c.serve(request.Args)
	}
	if trap != nil {
		if c.muted = true; trap.fault == DropReply || trap.fault == HoldRequestAndBreak {
			c.end()
		}
	}
}

// send puts a reply on its way.
func (c *conn) send(reply model.Reply) {
	if c.ended {
		return
	}
	due := latest(time.Now(), c.blocked).Add(c.link.down)
	if c.outbound = append(c.outbound, leaving{reply.AppendRESP3(nil), due}); len(c.outbound) == 1 {
		c.timer.Reset(0)
	}
}

// push sends a message or an invalidation.
func (c *conn) push(items ...model.Reply) {
	if !c.link.deaf {
		c.send(model.Reply{Kind: model.Push, Items: items})
	}
}

// end is the server closing the connection. What was on its way is lost.
func (c *conn) end() {
	c.ended, c.inbound, c.outbound = true, nil, nil
	c.link.conns = slices.DeleteFunc(c.link.conns, c.is)
	for _, t := range slices.Clone(c.topics) {
		c.leave(t)
	}
	c.unwatch()
	c.timer.Stop()
	c.wake.Broadcast()
}

func (c *conn) is(other *conn) bool { return c == other }
