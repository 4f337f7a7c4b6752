// Package harness gives tests real Redis servers, clients, fault proxies and worker processes.
//
//	func TestMain(m *testing.M) { harness.Main(m) }
//
//	func TestSomething(t *testing.T) {
//		t.Parallel()
//		env := harness.New(t)                    // on the package's shared servers
//		name := env.Name("lock")                 // unique to this test
//		a := env.Client(rcoord.WithLabel("a"))   // on a rueidis client of its own
//		b, link := env.Proxied()                 // all of b's traffic passes link, a *proxy.Proxy
//		env.Do("DEL", name)                      // or env.Redis(), a plain rueidis client
//		harness.Eventually(t, "b is queued", func() bool { ... })
//		err := harness.Await(t, "b is in", harness.Go(func() error { ... }))
//	}
//
// Everything is closed when the test ends. A key of the test that is then left without a TTL
// fails it, unless it is a fence counter or was named by [Env.Lasting] or [Env.AllowKeys].
// [Main] fails the package for a leaked goroutine. Under go test -short, asking for servers skips the test.
//
// # Servers of a test's own
//
// Tests that restart, flush or reconfigure a server, or read its counts, use [Private]:
//
//	env := harness.Private(t, harness.Spec{})                           // the run's topology
//	env := harness.Private(t, harness.Spec{Topology: harness.Cluster})  // this one, in every run
//	require.NoError(t, env.Failover(name))
//
// An Env has the methods of its [Deployment]: Primary, Replicas, Nodes, Restart, Failover,
// CrashFailover, Settle, CutReplication, MigrateSlot, BeginMigration, OnAll, Calls. They return errors
// rather than fail the test, so they can be used from any goroutine, one change at a time. A standalone
// server starts in milliseconds, Sentinel in under a second and a Cluster in just over two.
//
// # Worker processes
//
// A worker is the test binary, run again with one of the functions given to [Main]:
//
//	func TestMain(m *testing.M) { harness.Main(m, harness.Job{Name: "hold", Run: hold}) }
//
//	func hold(c *harness.Child) error {
//		client, err := c.Client()
//		... c.Args[0] ...
//		c.Say("held")
//		c.Hear()                                 // a line from Worker.Send, or the end of input
//	}
//
//	w := env.Worker("hold", name)                // or env.ProxiedWorker(env.Proxy(), ...)
//	w.Expect("held")
//	w.Kill()                                     // or Pause and Resume
//
// The same job can run on the library of an earlier release:
//
//	old := env.WorkerFrom(harness.BuildOnRelease(t), nil, "hold", name)
//
// # Environment variables
//
//	RCOORD_TOPOLOGY  standalone (the default), sentinel or cluster
//	RCOORD_SERVER    the path of redis-server or valkey-server; by default redis-server on PATH, else Docker
//	RCOORD_KVROCKS   the path of kvrocks, without which the tests on it are skipped
//	RCOORD_FLAVOUR   any of resp2, nocache, hook and replicas, separated by commas
//
// Tests adapt through the Env's Topology and Flavour, [Env.Tracking] and [Env.ShardedPubSub].
package harness
