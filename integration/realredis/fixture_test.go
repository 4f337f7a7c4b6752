package realredis_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

const (
	// long is the default lease. Whatever happens promptly does not come from its expiry.
	long = 30 * time.Second
	// short is a lease that a test outlasts. It survives a scheduler that stalls for a second.
	short = 2 * time.Second
	// brief is a lease that is meant to run out.
	brief = 400 * time.Millisecond
	// moment is how long a test watches for something that must not happen.
	moment = 200 * time.Millisecond
	// tick is a wait or a delay that only has to be noticeable, and the error allowed in a measured time.
	tick = 100 * time.Millisecond
	// slack is how late a slow machine may be for something that is due at a known time.
	slack = 2 * time.Second

	heartbeat = time.Second
	claimTTL  = 3 * time.Second

	// maxCount is the largest count that the library takes.
	maxCount = 1<<53 - 1
)

var (
	errWork = errors.New("the work failed")

	sentinels = []error{
		rcoord.ErrNotAcquired, rcoord.ErrUnavailable, rcoord.ErrLost, rcoord.ErrNotHeld, rcoord.ErrUnknownOutcome,
		rcoord.ErrInvalid, rcoord.ErrClosed, context.Canceled, context.DeadlineExceeded,
	}
)

// fixture is one test's share of the servers. It also has a primitive and a name, which the methods
// that take neither are about. Its methods fail the test, so they belong on the test's goroutine.
type fixture struct {
	*harness.Env
	t *testing.T
	// ctx has a deadline, which keeps a test from hanging.
	ctx  context.Context
	p    *primitives.Primitive
	name string
}

// newFixture returns a fixture on the shared servers. Its primitive is the plain lock.
func newFixture(t *testing.T) *fixture {
	t.Helper()
	return fixtureOn(t, harness.New(t))
}

func fixtureOn(t *testing.T, env *harness.Env) *fixture {
	return &fixture{Env: env, t: t, ctx: timeout(t, 2*harness.Patience), p: primitives.Lock, name: env.Name("x")}
}

// on returns the fixture with another primitive and name.
func (f *fixture) on(p *primitives.Primitive, name string) *fixture {
	other := *f
	other.p, other.name = p, f.Name(name)
	if p.Is(primitives.Lasting) {
		f.AllowKeys(other.name)
	}
	return &other
}

func (f *fixture) clientOn(rdb rueidis.Client, opts ...rcoord.Option) *rcoord.Client {
	f.t.Helper()
	return f.ClientOn(rdb, append(slices.Clip(opts), rcoord.WithLogger(slog.New(slog.NewTextHandler(f.t.Output(), nil))))...)
}

func (f *fixture) client(opts ...rcoord.Option) *rcoord.Client {
	f.t.Helper()
	return f.clientOn(f.NewRedis(), opts...)
}

func (f *fixture) through(link *proxy.Proxy, opts ...rcoord.Option) *rcoord.Client {
	f.t.Helper()
	return f.clientOn(f.NewRedis(harness.Through(link)), opts...)
}

func (f *fixture) proxied(opts ...rcoord.Option) (*rcoord.Client, *proxy.Proxy) {
	f.t.Helper()
	link := f.Proxy()
	return f.through(link, opts...), link
}

// scripts matches the scripts about the fixture's name.
func (f *fixture) scripts() proxy.Match {
	return func(c proxy.Command) bool { return proxy.Script()(c) && proxy.Touching(f.name)(c) }
}

func timeout(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// together runs fn on n goroutines, which start at the same moment.
func together(t *testing.T, n int, fn func(i int) error) {
	t.Helper()
	var ready sync.WaitGroup
	var group errgroup.Group
	ready.Add(n)
	for i := range n {
		group.Go(func() error {
			ready.Done()
			ready.Wait()
			return fn(i)
		})
	}
	require.NoError(t, harness.AwaitWithin(t, harness.Patience, "the goroutines end", harness.Go(group.Wait)))
}
