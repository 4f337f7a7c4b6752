package harness

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

const (
	fencePrefix = "redisson_lock_token:"
	// strayPatience lets background releases finish before a key counts as leaked.
	strayPatience = 2 * time.Second
)

// Env is one test's share of a Deployment. Its own methods fail the test rather than return errors.
type Env struct {
	*Deployment
	// Flavour is that of the clients which the Env makes from now on.
	Flavour Flavour
	// Prefix starts each of the test's names. It has no brace and no glob character.
	Prefix string

	t   testing.TB
	raw func() rueidis.Client

	mu      sync.Mutex
	allowed []string
	closers []func()
}

// NeedsServer skips the test under go test -short. [New] and [Private] call it; so does a test
// that has slow work to do before either.
func NeedsServer(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("SKIPPED: this test needs a server, and -short is set")
	}
	require.NotNil(t, run, "TestMain must call harness.Main")
}

// New returns an Env on the servers that the package's tests share.
func New(t testing.TB) *Env {
	t.Helper()
	NeedsServer(t)
	d, err := run.sharedDeployment()
	require.NoError(t, err)
	return newEnv(t, d)
}

// Private returns an Env on servers that are started for this test alone.
func Private(t testing.TB, spec Spec) *Env {
	t.Helper()
	NeedsServer(t)
	if run.binary == "" {
		t.Skip("SKIPPED: this test controls its own servers, and needs redis-server on PATH")
	}
	d, err := deploy(run.binary, run.complete(spec))
	require.NoError(t, err)
	t.Cleanup(d.Close)
	return newEnv(t, d)
}

// Sub returns an Env on the same servers with a prefix of its own, for a subtest.
func (e *Env) Sub(t testing.TB) *Env { return newEnv(t, e.Deployment) }

func newEnv(t testing.TB, d *Deployment) *Env {
	notice()
	e := &Env{Deployment: d, Flavour: run.flavour, Prefix: "t" + strings.ToLower(rand.Text()[:10]) + ":", t: t}
	e.raw = sync.OnceValue(func() rueidis.Client {
		return e.connect(endpoint{URL: d.URL(), CertFile: d.CertFile, Flavour: d.plain})
	})
	t.Cleanup(e.finish)
	return e
}

func (e *Env) onFinish(closer func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closers = append(e.closers, closer)
}

func (e *Env) finish() {
	for _, closer := range slices.Backward(e.closers) {
		closer()
	}
	if !e.t.Failed() {
		if err := retry(strayPatience, e.checkKeys); err != nil {
			e.t.Error(err)
		}
	}
}

// Name returns a name that no other test uses.
func (e *Env) Name(name string) string { return e.Prefix + name }

// Lasting is Name for a key that may be left without a TTL, such as the test's own data or a Counter.
func (e *Env) Lasting(name string) string {
	e.AllowKeys(e.Name(name))
	return e.Name(name)
}

// AllowKeys lets keys that contain any of parts be left without a TTL.
func (e *Env) AllowKeys(parts ...string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.allowed = append(e.allowed, parts...)
}

// Keys returns, in order, the keys on running primaries that contain the Env's prefix. It leaves out
// the key with which a client tries a new replica: that lasts a second, and no call causes it.
func (e *Env) Keys() []string {
	e.t.Helper()
	var all []string
	require.NoError(e.t, e.eachKey(func(_ *Node, key string) error {
		if !strings.HasSuffix(key, ":replica-check") {
			all = append(all, key)
		}
		return nil
	}))
	slices.Sort(all)
	return all
}

func (e *Env) eachKey(fn func(*Node, string) error) error {
	primaries, err := e.Primaries()
	if err != nil {
		return err
	}
	return each(primaries, func(n *Node) error {
		keys, err := n.Strings("KEYS", "*"+e.Prefix+"*")
		for i := 0; err == nil && i < len(keys); i++ {
			err = fn(n, keys[i])
		}
		return err
	})
}

func (e *Env) checkKeys() error {
	if !slices.ContainsFunc(e.nodes, (*Node).alive) {
		return nil
	}
	return e.eachKey(func(n *Node, key string) error {
		if strings.HasPrefix(key, fencePrefix) || slices.ContainsFunc(e.allowed, func(part string) bool { return strings.Contains(key, part) }) {
			return nil
		}
		reply, err := n.Do("PTTL", key)
		if ttl, _ := reply.AsInt64(); ttl == -1 {
			return fmt.Errorf("key %q was left without a TTL", key)
		}
		return err
	})
}

func (e *Env) endpoint() endpoint {
	at := endpoint{URL: e.URL(), CertFile: e.CertFile, Flavour: e.Flavour}
	if e.Topology == Standalone {
		for _, n := range e.nodes {
			if n != e.leader() {
				at.Replicas = append(at.Replicas, n.addr)
			}
		}
	}
	return at
}

func (e *Env) connect(at endpoint, tweaks ...Tweak) rueidis.Client {
	e.t.Helper()
	rdb, err := at.connect(tweaks...)
	require.NoError(e.t, err)
	e.onFinish(func() {
		time.AfterFunc(time.Second, rdb.Close) // As task.Close, which the release lacks.
		rdb.Close()
	})
	return rdb
}

// Redis returns the Env's plain rueidis client, which has no flavour: for setting up and looking.
func (e *Env) Redis() rueidis.Client { return e.raw() }

// Do sends a command whose first argument, if any, is its key, and returns the reply, which may be nil.
func (e *Env) Do(command string, args ...string) *rueidis.RedisMessage {
	e.t.Helper()
	rdb, keys := e.Redis(), min(1, len(args))
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	reply, err := rdb.Do(ctx, rdb.B().Arbitrary(command).Keys(args[:keys]...).Args(args[keys:]...).Build()).ToMessage()
	if !rueidis.IsRedisNil(err) {
		require.NoError(e.t, err, "%s %q", command, args)
	}
	return &reply
}

// Int is Do for a reply that is a number. Nil counts as 0.
func (e *Env) Int(command string, args ...string) int64 {
	e.t.Helper()
	reply := e.Do(command, args...)
	if reply.IsNil() {
		return 0
	}
	n, err := reply.AsInt64()
	require.NoError(e.t, err, "%s %q", command, args)
	return n
}

// NewRedis returns a new rueidis client of the Env's flavour.
func (e *Env) NewRedis(tweaks ...Tweak) rueidis.Client {
	e.t.Helper()
	return e.connect(e.endpoint(), tweaks...)
}

// Proxy returns a new proxy, for [Through] or [Env.ProxiedWorker]. It is healed before the clients are closed.
func (e *Env) Proxy() *proxy.Proxy {
	p := proxy.New()
	e.onFinish(p.Close)
	e.t.Cleanup(func() {
		p.ReleaseAll()
		p.Heal()
	})
	return p
}

// Through sends all of a client's traffic through p.
func Through(p *proxy.Proxy) Tweak {
	return func(option *rueidis.ClientOption) { option.DialCtxFn = p.Dial }
}

// Client returns a new client on a new rueidis client.
func (e *Env) Client(opts ...rcoord.Option) *rcoord.Client {
	e.t.Helper()
	return e.ClientOn(e.NewRedis(), opts...)
}

// Proxied is Client with a proxy that carries all of that client's traffic, and no other.
func (e *Env) Proxied(opts ...rcoord.Option) (*rcoord.Client, *proxy.Proxy) {
	e.t.Helper()
	p := e.Proxy()
	return e.ClientOn(e.NewRedis(Through(p)), opts...), p
}

// ClientOn returns a new client that borrows rdb.
func (e *Env) ClientOn(rdb rueidis.Client, opts ...rcoord.Option) *rcoord.Client {
	e.t.Helper()
	c, err := rcoord.New(rdb, opts...)
	require.NoError(e.t, err)
	e.onFinish(func() {
		if err := c.Close(); err != nil {
			e.t.Errorf("close client: %v", err)
		}
	})
	return c
}

// Tracking reports whether the Env's clients have client-side caching and its invalidations.
func (e *Env) Tracking() bool { return !e.Flavour.RESP2 && !e.Flavour.NoCache }

// ShardedPubSub reports whether the servers know SPUBLISH.
func (e *Env) ShardedPubSub() bool {
	e.t.Helper()
	reply, err := e.nodes[slices.IndexFunc(e.nodes, (*Node).alive)].Do("COMMAND", "INFO", "SPUBLISH")
	require.NoError(e.t, err)
	known, err := reply.ToArray()
	require.NoError(e.t, err)
	return !known[0].IsNil()
}
