package client

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/keylock"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/listen"
	"github.com/rcoord/rcoord/internal/rate"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
	"github.com/rcoord/rcoord/internal/wait"
)

// Close waits so long for Redis to hear the client's last words, and then for its connections to
// close, which takes rueidis a second on a silent link.
const drainFor, closeFor = 1500 * time.Millisecond, 1200 * time.Millisecond

// headStart is how long a client's parts have to close before the rueidis client that it owns does.
const headStart = 100 * time.Millisecond

// Client is an Engine on Redis and the real clock. rcoord.Client is defined as this type, so that a
// primitive can convert one to the other. Its fields stay unexported, or they would show there.
type Client struct {
	engine    *engine.Engine
	limiters  *rate.Limiters
	rdb       rueidis.Client
	owned     bool
	ports     *ports
	life      context.Context
	end       context.CancelFunc
	serving   context.Context
	stop      context.CancelFunc
	txKeys    keylock.Table
	closing   atomic.Bool
	closed    chan struct{}
	acquires  task.Count
	commands  sync.Map // of Command, by name
	uncached  Uncached
	queueings chan struct{} // a place for each batch that is being checked with MULTI

	// Topics have hubs of their own, so that their traffic never stands before a grant.
	topics, shardedTopics *listen.Hub
}

type ports struct {
	*sender.Sender
	hub   *listen.Hub
	timer *time.Timer
	// used is called before each request.
	used func()
}

func (p *ports) Submit(c *sender.Call) {
	p.used()
	p.Sender.Submit(c)
}

func (*ports) Now() time.Time                  { return time.Now() }
func (*ports) Since(t time.Time) time.Duration { return time.Since(t) }
func (p *ports) WakeAt(t time.Time)            { p.timer.Reset(time.Until(t)) }
func (p *ports) Tracks() bool                  { return p.hub.Tracks() }

func (p *ports) Listen(target store.Target, notify func(listen.Event)) func() {
	return p.hub.Listen(target, notify).Close
}

// New returns a Client. If reopen is set the Client owns rdb, and closes it. If not, it does
// no I/O before its first request.
func New(rdb rueidis.Client, reopen func() (rueidis.Client, error), config engine.Config) *Client {
	id := uuid.NewString()
	requests := sender.New(rdb, sender.Config{ID: id, Prefix: config.Prefix, Ack: config.Ack, Log: config.Log, Reopen: reopen})
	newHub := func(role string) *listen.Hub {
		return listen.New(rdb, requests.SlotMap(), config.Prefix+"rcoord:"+role+":"+id, config.Log)
	}
	p := &ports{Sender: requests, hub: newHub("link")}
	c := &Client{engine: engine.New(p, id, config), rdb: rdb, owned: reopen != nil, ports: p, topics: newHub("topic-link"), shardedTopics: newHub("shard-link")}
	c.limiters = rate.New(c.engine.Host())
	c.closed = make(chan struct{})
	c.queueings = make(chan struct{}, maxQueueings)
	c.life, c.end = context.WithCancel(context.Background())
	c.serving, c.stop = context.WithCancel(c.life)
	p.used = sync.OnceFunc(func() { go c.warnOfEviction() })
	if c.owned {
		p.used()
	}
	p.timer = time.AfterFunc(time.Hour, c.engine.Tick)
	p.timer.Stop()
	return c
}

// Valid returns an ErrInvalid unless c came from New.
func (c *Client) Valid() error {
	if c == nil || c.engine == nil {
		return errs.Invalid("client is nil, or was not made by rcoord.New or rcoord.Dial")
	}
	return nil
}

// Ready returns why a call with ctx cannot start, other than ctx having ended.
func (c *Client) Ready(ctx context.Context) error {
	if err := c.Valid(); err != nil {
		return err
	}
	if ctx == nil {
		return errs.Invalid("ctx is nil")
	}
	if c.life.Err() != nil {
		return errs.ErrClosed
	}
	return nil
}

// Explain returns one of our errors for that of a command which was sent on [Client.Redis].
func (c *Client) Explain(err error) error { return c.ports.Explain(err) }

// Open returns the object at a name.
func (c *Client) Open(kind *store.Kind, name string) (store.Object, error) {
	if err := c.Valid(); err != nil {
		return store.Object{}, err
	}
	key, err := keys.Main(c.Config().Prefix, name)
	return store.Object{Kind: kind, Key: key}, err
}

// Engine returns the client's waiting and holding.
func (c *Client) Engine() *engine.Engine { return c.engine }

// Limiters returns the client's calls to rate limiters.
func (c *Client) Limiters() *rate.Limiters { return c.limiters }

// Config returns the client's options.
func (c *Client) Config() *engine.Config { return c.engine.Config() }

// ID returns the client's unique id.
func (c *Client) ID() string { return c.engine.ID() }

// Redis returns the rueidis client.
func (c *Client) Redis() rueidis.Client { return c.rdb }

// Mode returns how messages travel, once a request has been answered.
func (c *Client) Mode() store.Mode { return c.ports.Mode() }

// Sender returns the client's sender, which knows whether a write has to wait for a replica.
func (c *Client) Sender() *sender.Sender { return c.ports.Sender }

// Spare gives back to rueidis's pool the connections that the client can do without.
func (c *Client) Spare() { c.ports.Spare() }

// TransactionKeys returns the in-process locks on the keys of the client's transactions.
func (c *Client) TransactionKeys() *keylock.Table { return &c.txKeys }

// Uncached returns the keys that are not to be read through the client-side cache for now.
func (c *Client) Uncached() *Uncached { return &c.uncached }

// Hub returns the hub for the primitives' own news.
func (c *Client) Hub() *listen.Hub { return c.ports.hub }

// Topics returns the hub for users' topics of a kind.
func (c *Client) Topics(kind store.TargetKind) *listen.Hub {
	if kind == store.Shard {
		return c.shardedTopics
	}
	return c.topics
}

// Life ends when Close begins.
func (c *Client) Life() context.Context { return c.life }

// Stopping is closed when Shutdown or Close begins.
func (c *Client) Stopping() <-chan struct{} { return c.serving.Done() }

// Canceller is an operation that its caller can give up.
type Canceller interface {
	Cancel(reason, unanswered error)
}

// Await starts an operation, and waits for its end. If ctx ends first it cancels the operation,
// which then ends at once, with its result if it has one.
func Await[T any](ctx context.Context, start func(done func(T, error)) Canceller) (T, error) {
	var o struct {
		value T
		err   error
	}
	if o.err = errs.Ended(ctx); o.err != nil {
		return o.value, o.err
	}
	ended := make(chan struct{})
	op := start(func(value T, err error) {
		o.value, o.err = value, err
		close(ended)
	})
	select {
	case <-ended:
	case <-ctx.Done():
		op.Cancel(errs.Ended(ctx), errs.Unanswered(ctx))
		<-ended
	}
	return o.value, o.err
}

// Do sends a request, and waits for its reply.
func (c *Client) Do(ctx context.Context, r store.Request) (sender.Reply, error) {
	return Await(ctx, func(done func(sender.Reply, error)) Canceller { return c.engine.Request(r, done) })
}

// Acquire is Engine.Acquire that waits for the result.
func (c *Client) Acquire(ctx context.Context, o store.Object, terms wait.Terms, limit time.Duration, began time.Time) (engine.Acquired, error) {
	return Await(ctx, func(done func(engine.Acquired, error)) Canceller {
		return c.engine.Acquire(o, terms, limit, began, done)
	})
}

// Inspect describes whatever is at an object's name.
func (c *Client) Inspect(ctx context.Context, o store.Object) (store.Report, error) {
	reply, err := c.Do(ctx, o.Inspect(c.ID()))
	if err != nil {
		return store.Report{}, err
	}
	return reply.Report()
}

// ReadLatch describes a round of a latch, or the latest for 0.
func (c *Client) ReadLatch(ctx context.Context, o store.Object, round int64) (store.Round, error) {
	reply, err := c.Do(ctx, o.ReadLatch(round))
	if err != nil {
		return store.Round{}, err
	}
	return reply.Round()
}

// Shutdown is Close once the holders, who are told to stop, have released or ctx has ended.
func (c *Client) Shutdown(ctx context.Context) error {
	defer c.Close()
	c.engine.Stop()
	c.stop()
	released := make(chan error, 1)
	c.engine.WhenReleased(func(err error) { released <- err })
	select {
	case err := <-released:
		return err
	case <-ctx.Done():
		return errs.Ended(ctx)
	}
}

// BeginAcquire marks a call that may be left with grants to give back if Close fails it. Close waits
// for the call's EndAcquire, since the process may exit as soon as Close returns.
func (c *Client) BeginAcquire() { c.acquires.Begin() }

// EndAcquire ends BeginAcquire.
func (c *Client) EndAcquire() { c.acquires.End() }

// drain gives the failed acquires time to give back what they have, and Redis time to hear of it.
func (c *Client) drain() {
	ctx, cancel := context.WithTimeout(context.Background(), drainFor)
	defer cancel()
	c.acquires.Wait(ctx)
	quiet := make(chan struct{})
	c.engine.WhenQuiet(func() { close(quiet) })
	select {
	case <-quiet:
	case <-ctx.Done():
	}
}

// Close stops everything, and returns once it has stopped.
func (c *Client) Close() {
	if c.closing.Swap(true) {
		<-c.closed
		return
	}
	defer close(c.closed)
	c.end()
	c.engine.Close()
	c.drain()

	ctx, cancel := context.WithTimeout(context.Background(), closeFor)
	defer cancel()
	task.Await(ctx, func() bool {
		c.closeConnections()
		return true
	})
	c.ports.timer.Stop()
}

// closeConnections closes the parts side by side, since each may have to wait for a silent server.
func (c *Client) closeConnections() {
	var closing sync.WaitGroup
	for _, part := range []func(){c.ports.Close(), c.ports.hub.Close, c.topics.Close, c.shardedTopics.Close} {
		closing.Go(part)
	}
	if c.owned {
		// rueidis keeps its pool locked while it closes the idle connections one by one, which would
		// hold up the parts that give theirs back.
		ctx, cancel := context.WithTimeout(context.Background(), headStart)
		defer cancel()
		task.Await(ctx, func() bool {
			closing.Wait()
			return true
		})
		task.Close(c.rdb)
	}
	closing.Wait()
}
