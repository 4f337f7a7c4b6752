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
	// firstTryLimit is how long Connect waits to hear of a mistake, such as a wrong password.
	firstTryLimit = time.Second
	retryAfter    = 250 * time.Millisecond
	warnEvery     = 30 * time.Second
)

// client is the stand-in.
type client struct {
	current     atomic.Pointer[rueidis.Client] // at first one that cannot dial, and later the real one
	lastFailure atomic.Pointer[string]         // why the last try failed
	ctx         context.Context                // ends at Close
	cancel      context.CancelFunc
	mu          sync.Mutex // orders Close and the real client's arrival, so that the real client is always closed
}

// outcome is what came of one try to connect.
type outcome struct {
	rdb rueidis.Client
	err error
}

// Connect returns what connect returns, unless that is an outage or takes long. Then it returns a
// stand-in, which calls connect until it succeeds.
func Connect(connect func() (rueidis.Client, error), log *slog.Logger) (rueidis.Client, error) {
	firstTry := make(chan outcome, 1)
	go func() {
		rdb, err := connect()
		firstTry <- outcome{rdb, err}
	}()
	select {
	case o := <-firstTry:
		if !isOutage(o.err) {
			return o.rdb, o.err
		}
		firstTry <- o // keepTrying starts from this failure.
	case <-time.After(firstTryLimit):
	}
	c := newUnconnected()
	go c.keepTrying(firstTry, connect, log)
	return c, nil
}

// isOutage reports whether waiting can fix an error. A certificate that is not trusted is a mistake in
// the configuration, although it shows as a failed connection.
func isOutage(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return errors.Is(err, errs.ErrUnavailable) && !untrusted
}

func newUnconnected() *client {
	c := &client{}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.lastFailure.Store(new("no answer yet"))
	// For a single server, rueidis returns a client along with the error.
	unconnected, _ := rueidis.NewClient(rueidis.ClientOption{
		InitAddress:       []string{""},
		ForceSingleClient: true,
		DisableRetry:      true,
		DialCtxFn:         c.refuseDial,
	})
	c.current.Store(&unconnected)
	return c
}

// refuseDial gives the last failure only as text. To a caller it is an outage, whatever the server said.
func (c *client) refuseDial(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error) {
	return nil, &net.OpError{Op: "dial", Err: notYetError(*c.lastFailure.Load())}
}

type notYetError string

func (e notYetError) Error() string { return fmt.Sprintf("not connected yet (%s)", string(e)) }
func (notYetError) Unwrap() error   { return errs.ErrUnavailable }

// keepTrying calls connect until it succeeds or the stand-in is closed.
func (c *client) keepTrying(firstTry <-chan outcome, connect func() (rueidis.Client, error), log *slog.Logger) {
	var warnedAt time.Time
	o := <-firstTry
	for o.err != nil {
		c.lastFailure.Store(new(o.err.Error()))
		if time.Since(warnedAt) >= warnEvery && c.ctx.Err() == nil {
			warnedAt = time.Now()
			log.Warn("rcoord: cannot connect yet, retrying", "error", o.err)
		}
		stillOpen := task.Sleep(c.ctx, retryAfter)
		if !stillOpen {
			return
		}
		o.rdb, o.err = connect()
	}
	c.adopt(o.rdb)
}

// adopt passes all commands to rdb from now on. If the stand-in has been closed, it closes rdb instead.
func (c *client) adopt(rdb rueidis.Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		task.CloseRedisClient(rdb)
		return
	}
	if rdb.Mode() == rueidis.ClientModeCluster {
		rdb = cluster{rdb}
	}
	c.current.Store(&rdb)
}

// Current returns the client to which rdb passes its commands now, or rdb if it is no stand-in.
// The Mode of the returned client never changes.
func Current(rdb rueidis.Client) rueidis.Client {
	if c, ok := rdb.(*client); ok {
		return c.target()
	}
	return rdb
}

func (c *client) target() rueidis.Client { return *c.current.Load() }

// Close does not wait for a try that is under way. That try ends by rueidis's timeouts.
func (c *client) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.target().Close()
}

func (c *client) B() rueidis.Builder                          { return c.target().B() }
func (c *client) Mode() rueidis.ClientMode                    { return c.target().Mode() }
func (c *client) Nodes() map[string]rueidis.Client            { return c.target().Nodes() }
func (c *client) Dedicate() (rueidis.DedicatedClient, func()) { return c.target().Dedicate() }

func (c *client) Dedicated(fn func(rueidis.DedicatedClient) error) error {
	return c.target().Dedicated(fn)
}

func (c *client) Do(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
	return c.target().Do(ctx, cmd)
}

func (c *client) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	return c.target().DoMulti(ctx, cmds...)
}

func (c *client) DoCache(ctx context.Context, cmd rueidis.Cacheable, ttl time.Duration) rueidis.RedisResult {
	return c.target().DoCache(ctx, cmd, ttl)
}

func (c *client) DoMultiCache(ctx context.Context, cmds ...rueidis.CacheableTTL) []rueidis.RedisResult {
	return c.target().DoMultiCache(ctx, cmds...)
}

func (c *client) DoStream(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResultStream {
	return c.target().DoStream(ctx, cmd)
}

func (c *client) DoMultiStream(ctx context.Context, cmds ...rueidis.Completed) rueidis.MultiRedisResultStream {
	return c.target().DoMultiStream(ctx, cmds...)
}

func (c *client) Receive(ctx context.Context, subscribe rueidis.Completed, fn func(rueidis.PubSubMessage)) error {
	return c.target().Receive(ctx, subscribe, fn)
}
