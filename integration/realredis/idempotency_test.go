package realredis_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rsemaphore"
)

func TestWriteThatIsAnsweredWithAnUnknownErrorTakesEffectOnceOrSaysSo(t *testing.T) {
	t.Parallel()
	eachWrite(t, func(t *testing.T, link *proxy.Proxy, about proxy.Match, call func() error, check func()) {
		failed := link.Once(proxy.FailReply, about)
		err := call()
		require.Equal(t, 1, failed.Hits())
		if err == nil {
			check()
			return
		}
		require.ErrorIs(t, err, rcoord.ErrUnknownOutcome)
	})
}

func TestWriteThatIsAlwaysAnsweredWithAnUnknownErrorHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	eachWrite(t, func(t *testing.T, link *proxy.Proxy, about proxy.Match, call func() error, _ func()) {
		link.Always(proxy.FailReply, about)
		require.ErrorIs(t, harness.AwaitWithin(t, harness.Patience, "the call returns", harness.Go(call)), rcoord.ErrUnknownOutcome)
	})
}

// writes are the calls that are not idempotent by nature. Each prepares its name, and returns
// the call and a check that it has taken effect once.
var writes = map[string]func(f *fixture, c *rcoord.Client) (call func() error, check func()){
	"Counter.Acquire": counterWrite(7, func(ctx context.Context, c *rsemaphore.Counter) error { return c.Acquire(ctx, 3) }),
	"Counter.Release": counterWrite(13, func(ctx context.Context, c *rsemaphore.Counter) error { return c.Release(ctx, 3) }),
	"Counter.Add":     counterWrite(6, func(ctx context.Context, c *rsemaphore.Counter) error { return c.Add(ctx, -4) }),
	"Counter.Drain": func(f *fixture, c *rcoord.Client) (func() error, func()) {
		var drained int64
		call, check := counterWrite(0, func(ctx context.Context, c *rsemaphore.Counter) (err error) {
			drained, err = c.Drain(ctx)
			return err
		})(f, c)
		return call, func() {
			check()
			require.EqualValues(f.t, 10, drained)
		}
	},
	"Latch.CountDown": func(f *fixture, c *rcoord.Client) (func() error, func()) {
		l := rcountdown.New(c, f.name)
		_, err := l.TrySetCount(f.ctx, 10)
		require.NoError(f.t, err)
		return func() error { return l.CountDown(f.ctx) }, func() { require.EqualValues(f.t, 9, f.Int("GET", f.name)) }
	},
	"Mutex.Exec": func(f *fixture, c *rcoord.Client) (func() error, func()) {
		g, data := primitives.Lock.Open(c, f.name), f.beside()
		h := f.lock(g)
		call := func() error {
			_, err := g.Exec(h.Ctx, incr(c, data))
			return err
		}
		require.NoError(f.t, call())
		return call, func() { require.EqualValues(f.t, 2, f.Int("GET", data)) }
	},
	"Mutex.ForceUnlock": func(f *fixture, c *rcoord.Client) (func() error, func()) {
		f = f.on(primitives.Lock, "x")
		g := f.gate(c)
		_, err := g.ForceUnlock(f.ctx)
		require.NoError(f.t, err)
		f.lock(f.gate(f.client()))
		next := f.queue(f.gate(f.client()))
		var forced bool
		call := func() (err error) {
			forced, err = g.ForceUnlock(f.ctx)
			return err
		}
		return call, func() {
			require.True(f.t, forced)
			f.unlock(f.in(next).hold)
		}
	},
}

func counterWrite(want int64, call func(context.Context, *rsemaphore.Counter) error) func(*fixture, *rcoord.Client) (func() error, func()) {
	return func(f *fixture, c *rcoord.Client) (func() error, func()) {
		stock := rsemaphore.NewCounter(c, f.name)
		require.NoError(f.t, stock.Add(f.ctx, 11))
		require.NoError(f.t, stock.Acquire(f.ctx, 1))
		return func() error { return call(f.ctx, stock) }, func() { require.Equal(f.t, want, f.Int("GET", f.name)) }
	}
}

// eachWrite runs test with every write. about matches the write's requests.
func eachWrite(t *testing.T, test func(t *testing.T, link *proxy.Proxy, about proxy.Match, call func() error, check func())) {
	for name, prepare := range writes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t).on(primitives.Counter, "x")
			c, link := f.proxied()
			call, check := prepare(f, c)
			test(t, link, func(c proxy.Command) bool { return f.scripts()(c) && c.Script() != "renew" }, call, check)
		})
	}
}

func TestWriteWhoseReplyIsDroppedTakesEffectOnce(t *testing.T) {
	t.Parallel()
	eachWrite(t, func(t *testing.T, link *proxy.Proxy, about proxy.Match, call func() error, check func()) {
		dropped := link.Once(proxy.DropReply, about)
		require.NoError(t, call())
		require.Equal(t, 1, dropped.Hits())
		check()
	})
}

func TestWriteThatIsOvertakenByItsRetryTakesEffectOnce(t *testing.T) {
	t.Parallel()
	eachWrite(t, func(t *testing.T, link *proxy.Proxy, about proxy.Match, call func() error, check func()) {
		link.ResetLog()
		late := link.Once(proxy.HoldRequest, about)
		pending := harness.Go(call)
		harness.Eventually(t, "the request is sent again", func() bool { return link.Count(about) > 1 })
		// The retry is answered now, unless it shares the connection and is held up too.
		time.Sleep(moment)
		late.Release()
		harness.Await(t, "the first request runs", late.Answered())
		require.NoError(t, harness.Await(t, "the call returns", pending))
		check()
	})
}

func TestWriteThatIsNeverAnsweredHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	eachWrite(t, func(t *testing.T, link *proxy.Proxy, about proxy.Match, call func() error, _ func()) {
		link.Always(proxy.DropReply, about)
		require.ErrorIs(t, harness.AwaitWithin(t, harness.Patience, "the call returns", harness.Go(call)), rcoord.ErrUnknownOutcome)
	})
}
