package suite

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
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/internal/keys"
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
	// slack is how late a slow machine may be for something that is due at a known time.
	slack = 2 * time.Second

	heartbeat = time.Second
	claimTTL  = 3 * time.Second
)

var (
	errWork = errors.New("the work failed")

	sentinels = []error{
		rcoord.ErrNotAcquired, rcoord.ErrUnavailable, rcoord.ErrLost, rcoord.ErrNotHeld, rcoord.ErrUnknownOutcome,
		rcoord.ErrInvalid, rcoord.ErrClosed, context.Canceled, context.DeadlineExceeded,
	}
)

// scene is one test of one primitive on one name. Its methods fail the test, so they belong on
// the test's goroutine.
type scene struct {
	*harness.Env
	t    *testing.T
	ctx  context.Context
	p    *primitive
	name string
}

func newScene(t *testing.T, env *harness.Env, p *primitive) *scene {
	return (&scene{Env: env, t: t, ctx: t.Context()}).on(p, "x")
}

// on returns the scene with another primitive and name.
func (s *scene) on(p *primitive, name string) *scene {
	other := *s
	other.p, other.name = p, s.Name(name)
	if p.open == nil {
		s.AllowKeys(other.name)
	}
	return &other
}

// each runs test for the primitives, side by side, on the shared servers.
func each(t *testing.T, primitives table, test func(*testing.T, *scene)) {
	for _, p := range primitives {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			test(t, newScene(t, harness.New(t), p))
		})
	}
}

func (s *scene) clientOn(rdb rueidis.Client, opts ...rcoord.Option) *rcoord.Client {
	s.t.Helper()
	return s.ClientOn(rdb, append(slices.Clip(opts), rcoord.WithLogger(slog.New(slog.NewTextHandler(s.t.Output(), nil))))...)
}

func (s *scene) client(opts ...rcoord.Option) *rcoord.Client {
	s.t.Helper()
	return s.clientOn(s.NewRedis(), opts...)
}

func (s *scene) through(link *proxy.Proxy, opts ...rcoord.Option) *rcoord.Client {
	s.t.Helper()
	return s.clientOn(s.NewRedis(harness.Through(link)), opts...)
}

func (s *scene) proxied(opts ...rcoord.Option) (*rcoord.Client, *proxy.Proxy) {
	s.t.Helper()
	link := s.Proxy()
	return s.through(link, opts...), link
}

// scripts matches the scripts about the scene's name.
func (s *scene) scripts() proxy.Match {
	return func(c proxy.Command) bool { return proxy.Script()(c) && proxy.Touching(s.name)(c) }
}

func (s *scene) gate(c *rcoord.Client, opts ...option) gate { return s.p.open(c, s.name, opts...) }

func (s *scene) rival(c *rcoord.Client, opts ...option) gate {
	return s.p.rival().open(c, s.name, opts...)
}

// attempt is the result of a Lock.
type attempt struct {
	hold
	err error
	at  time.Time
}

func start(ctx context.Context, g gate) <-chan attempt {
	return harness.Go(func() attempt {
		h, err := g.lock(ctx)
		return attempt{h, err, time.Now()}
	})
}

// in returns an attempt that succeeds promptly.
func (s *scene) in(pending <-chan attempt) attempt {
	s.t.Helper()
	return s.inWithin(harness.Promptly, pending)
}

func (s *scene) inWithin(limit time.Duration, pending <-chan attempt) attempt {
	s.t.Helper()
	got := harness.AwaitWithin(s.t, limit, "the waiter is in", pending)
	require.NoError(s.t, got.err)
	return got
}

func (s *scene) lock(g gate) hold {
	s.t.Helper()
	return s.in(start(s.ctx, g)).hold
}

// queue starts a Lock, and returns once Redis has told it to wait.
func (s *scene) queue(g gate) <-chan attempt {
	s.t.Helper()
	before := s.tickets()
	pending := start(s.ctx, g)
	s.awaitWaiters(before + 1)
	return pending
}

func (s *scene) unlock(h hold) {
	s.t.Helper()
	require.NoError(s.t, h.unlock(s.ctx))
}

func (s *scene) shut(c *rcoord.Client) (reopen func()) {
	s.t.Helper()
	open, err := s.p.shut(s.ctx, c, s.name)
	require.NoError(s.t, err)
	return func() {
		s.t.Helper()
		require.NoError(s.t, open())
	}
}

// pass starts a call that ends once it has been let in.
func (s *scene) pass(ctx context.Context, c *rcoord.Client, opts ...option) <-chan error {
	return harness.Go(func() error { return s.p.pass(ctx, c, s.name, nothing, opts...) })
}

// passed fails the test unless a call succeeds promptly.
func (s *scene) passed(pending <-chan error) {
	s.t.Helper()
	require.NoError(s.t, harness.Await(s.t, "the waiter is let in", pending))
}

// warm has the server cache the scripts, so that one which the proxy holds back runs when it is let go.
func (s *scene) warm(c *rcoord.Client) {
	s.t.Helper()
	s.shut(c)()
	s.passed(s.pass(s.ctx, c))
}

func (s *scene) sibling(key, role string) string { return keys.Stem(key) + s.p.family + "-" + role }

// tickets counts the places in the server's queues, of live clients or not.
func (s *scene) tickets() (n int) {
	s.t.Helper()
	for _, key := range s.p.members(s.name) {
		n += int(s.Int("ZCARD", s.sibling(key, "queue")))
	}
	return n
}

// awaitWaiters returns once n tickets are queued. A NewSetNX lock shows only that someone was refused.
func (s *scene) awaitWaiters(n int) {
	s.t.Helper()
	harness.Eventually(s.t, "the waiters are queued", func() bool {
		if s.p == setNX {
			return !s.Do("ZSCORE", s.sibling(s.name, "marks"), "poller").IsNil()
		}
		return s.tickets() == n
	})
}

// awaitParked returns once the only waiter, behind link, has also heard that it is to wait.
// A client's next request about a name leaves only after the last has been answered.
func (s *scene) awaitParked(link *proxy.Proxy) {
	s.t.Helper()
	s.awaitWaiters(1)
	sent := link.Count(s.scripts())
	harness.Eventually(s.t, "the waiter sends a heartbeat", func() bool { return link.Count(s.scripts()) > sent })
}

// taken reports whether Redis has a hold on any member.
func (s *scene) taken() bool {
	s.t.Helper()
	return slices.ContainsFunc(s.p.members(s.name), func(key string) bool { return s.Int("EXISTS", key) == 1 })
}

func (s *scene) ttl() time.Duration {
	s.t.Helper()
	return time.Duration(s.Int("PTTL", s.name)) * time.Millisecond
}

// remove deletes the holds, as someone at a prompt would.
func (s *scene) remove() {
	s.t.Helper()
	for _, key := range slices.Backward(s.p.members(s.name)) {
		s.Do("DEL", key)
	}
}

// awaitFree fails the test unless promptly no hold and no ticket remains.
func (s *scene) awaitFree() {
	s.t.Helper()
	harness.Within(s.t, harness.Promptly, "no hold or ticket remains", func() bool {
		return s.tickets() == 0 && (s.p.open == nil || !s.taken())
	})
}

// requireBusy fails the test unless c is refused as a rival.
func (s *scene) requireBusy(c *rcoord.Client) {
	s.t.Helper()
	_, err := s.rival(c).tryLock(s.ctx)
	requireOnly(s.t, err, rcoord.ErrNotAcquired)
}

// requireSilent fails the test if a script about the name passes link during d.
func (s *scene) requireSilent(link *proxy.Proxy, d time.Duration) {
	s.t.Helper()
	link.ResetLog()
	time.Sleep(d)
	require.Empty(s.t, link.Commands(s.scripts()))
}

// awaitLoss fails the test unless h promptly reports its loss in every way.
func (s *scene) awaitLoss(h hold) {
	s.t.Helper()
	harness.Await(s.t, "the held ctx ends", h.ctx.Done())
	harness.Await(s.t, "Done is closed", h.Done())
	requireOnly(s.t, context.Cause(h.ctx), rcoord.ErrLost)
	requireOnly(s.t, h.Err(), rcoord.ErrLost)
}

// beside returns a key for the test's own data, in the slot of the scene's name.
func (s *scene) beside() string {
	s.AllowKeys("data")
	return s.Name("{" + keys.Tag(keys.Slot(s.name)) + "}data")
}

func incr(c *rcoord.Client, key string) rueidis.Completed {
	return c.Redis().B().Incr().Key(key).Build()
}

// requireOnly fails the test unless err matches all of want, and no other sentinel.
func requireOnly(t *testing.T, err error, want ...error) {
	t.Helper()
	for _, sentinel := range want {
		require.ErrorIs(t, err, sentinel)
	}
	for _, sentinel := range sentinels {
		if !slices.Contains(want, sentinel) {
			require.NotErrorIs(t, err, sentinel)
		}
	}
}

// requireLive fails the test unless h is held.
func requireLive(t *testing.T, h hold) {
	t.Helper()
	require.NoError(t, h.Err())
	require.NoError(t, context.Cause(h.ctx))
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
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
