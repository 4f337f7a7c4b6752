// Package lazyclient has a rueidis client that stands in for one that cannot connect yet.
//
// rueidis makes no client until it has learnt the topology. The stand-in fails every command at
// once, keeps trying to make the real client, and from then on passes everything to that.
package lazyclient

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/task"
)

const (
	// firstTry is how long Connect waits to hear of a mistake, such as a wrong password.
	firstTry  = time.Second
	retry     = 250 * time.Millisecond
	warnEvery = 30 * time.Second
)

type client struct {
	current atomic.Pointer[rueidis.Client]
	trouble atomic.Pointer[string] // why the last try failed
	life    context.Context
	end     context.CancelFunc
	mu      sync.Mutex // orders Close and the real client's arrival
}

type outcome struct {
	rdb rueidis.Client
	err error
}

// Connect returns what connect does, unless that is an outage or takes long. Then it returns a
// stand-in, which calls connect until it succeeds.
func Connect(connect func() (rueidis.Client, error), log *slog.Logger) (rueidis.Client, error) {
	first := make(chan outcome, 1)
	go func() {
		rdb, err := connect()
		first <- outcome{rdb, err}
	}()
	select {
	case o := <-first:
		if _, distrusted := errors.AsType[*tls.CertificateVerificationError](o.err); distrusted || !errors.Is(o.err, errs.ErrUnavailable) {
			return o.rdb, o.err
		}
		first <- o
	case <-time.After(firstTry):
	}
	c := &client{}
	c.life, c.end = context.WithCancel(context.Background())
	c.trouble.Store(new("no answer yet"))
	// For a single server, rueidis returns a client along with the error.
	unconnected, _ := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{""}, ForceSingleClient: true, DisableRetry: true, DialCtxFn: c.refuse})
	c.current.Store(&unconnected)
	go c.keepTrying(first, connect, log)
	return c, nil
}

// refuse gives the trouble as text: to a caller it is an outage, whatever the server said.
func (c *client) refuse(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error) {
	return nil, &net.OpError{Op: "dial", Err: notYetError(*c.trouble.Load())}
}

type notYetError string

func (e notYetError) Error() string { return fmt.Sprintf("not connected yet (%s)", string(e)) }
func (notYetError) Unwrap() error   { return errs.ErrUnavailable }

func (c *client) keepTrying(first <-chan outcome, connect func() (rueidis.Client, error), log *slog.Logger) {
	var warned time.Time
	o := <-first
	for ; o.err != nil; o.rdb, o.err = connect() {
		c.trouble.Store(new(o.err.Error()))
		if time.Since(warned) >= warnEvery && c.life.Err() == nil {
			warned = time.Now()
			log.Warn("rcoord: cannot connect yet, retrying", "error", o.err)
		}
		if !task.Sleep(c.life, retry) {
			return
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		task.Close(o.rdb)
	} else if o.rdb.Mode() == rueidis.ClientModeCluster {
		c.current.Store(new(rueidis.Client(cluster{o.rdb})))
	} else {
		c.current.Store(&o.rdb)
	}
}

// Current returns the client to which rdb passes its commands now, or rdb if it is no stand-in.
// The Mode of that never changes.
func Current(rdb rueidis.Client) rueidis.Client {
	if c, ok := rdb.(*client); ok {
		return c.now()
	}
	return rdb
}

func (c *client) now() rueidis.Client { return *c.current.Load() }

// Close does not wait for a try that is under way. That ends by rueidis's timeouts.
func (c *client) Close() {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	c.now().Close()
}

func (c *client) B() rueidis.Builder                          { return c.now().B() }
func (c *client) Mode() rueidis.ClientMode                    { return c.now().Mode() }
func (c *client) Nodes() map[string]rueidis.Client            { return c.now().Nodes() }
func (c *client) Dedicate() (rueidis.DedicatedClient, func()) { return c.now().Dedicate() }

func (c *client) Dedicated(fn func(rueidis.DedicatedClient) error) error {
	return c.now().Dedicated(fn)
}

func (c *client) Do(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
	return c.now().Do(ctx, cmd)
}

func (c *client) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	return c.now().DoMulti(ctx, cmds...)
}

func (c *client) DoCache(ctx context.Context, cmd rueidis.Cacheable, ttl time.Duration) rueidis.RedisResult {
	return c.now().DoCache(ctx, cmd, ttl)
}

func (c *client) DoMultiCache(ctx context.Context, cmds ...rueidis.CacheableTTL) []rueidis.RedisResult {
	return c.now().DoMultiCache(ctx, cmds...)
}

func (c *client) DoStream(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResultStream {
	return c.now().DoStream(ctx, cmd)
}

func (c *client) DoMultiStream(ctx context.Context, cmds ...rueidis.Completed) rueidis.MultiRedisResultStream {
	return c.now().DoMultiStream(ctx, cmds...)
}

func (c *client) Receive(ctx context.Context, subscribe rueidis.Completed, fn func(rueidis.PubSubMessage)) error {
	return c.now().Receive(ctx, subscribe, fn)
}
