package realredis_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/ronce"
)

func texts(c *rcoord.Client, opts ...ronce.Option) *ronce.Group[string] {
	return ronce.New[string](c, "", time.Hour, opts...)
}

// verbatim keeps a text as it is. Under the race detector, JSON takes a tenth of a second for each MiB.
var verbatim = ronce.WithCodec(
	func(text any) ([]byte, error) { return []byte(text.(string)), nil },
	func(data []byte, text any) error { *text.(*string) = string(data); return nil },
)

func offer(text string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return text, nil }
}

type shared struct {
	text string
	err  error
}

// share calls Do in the background.
func (f *fixture) share(c *rcoord.Client, name string, fn func(context.Context) (string, error), opts ...ronce.Option) <-chan shared {
	return harness.Go(func() shared {
		text, err := texts(c, opts...).Do(f.ctx, name, fn)
		return shared{text, err}
	})
}

func TestOnceServesEveryWaiterFromOneRun(t *testing.T) {
	large := strings.Repeat("x", 1<<20)
	for outcome, want := range map[string]shared{"result": {text: "price"}, "largest result": {text: large}, "error": {err: errWork}} {
		t.Run(outcome, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			name, clients := f.Name("x"), []*rcoord.Client{f.client(), f.client(), f.client()}
			var waiters []<-chan shared
			_, err := texts(clients[0], verbatim).Do(f.ctx, name, func(context.Context) (string, error) {
				// Only one for each client is known to have begun when the run fails.
				for i := range map[string]int{"result": 300, "largest result": 6, "error": 3}[outcome] {
					waiters = append(waiters, f.share(clients[i%3], name, offer("a second run"), verbatim))
				}
				f.awaitTickets(name, "once", len(clients))
				requireBusy(t, errOf(texts(clients[1]).TryDo(f.ctx, name, offer("a second run"))))
				harness.Never(t, moment, "a waiter returns", waiters[0])
				return want.text, want.err
			})
			require.ErrorIs(t, err, want.err)
			for _, waiter := range waiters {
				got := harness.Await(t, "the waiter is served", waiter)
				if want.err == nil {
					require.Equal(t, want, got)
					continue
				}
				require.ErrorIs(t, got.err, ronce.ErrFailed)
				require.ErrorContains(t, got.err, errWork.Error())
			}
			next := must(texts(clients[2], verbatim).Do(f.ctx, name, offer("next")))(t)
			require.Equal(t, want.err != nil, next == "next")
			f.requireTTL(name, time.Hour)
			require.Zero(t, f.ticketsOf(name, "once"))
		})
	}
}

func TestOnceHitsSpareRedisAndFollowForget(t *testing.T) {
	f := newFixture(t)
	name, writer := f.Name("x"), texts(f.client())
	reader, link := f.proxied()
	read := func() string { return must(texts(reader).Do(f.ctx, name, offer("new")))(t) }
	must(writer.Do(f.ctx, name, offer("old")))(t)
	require.NoError(t, f.Replicated(name))
	require.Equal(t, "old", read())
	if f.Tracking() {
		link.ResetLog()
		began := time.Now()
		for range 2000 {
			require.Equal(t, "old", read())
		}
		// A fill is two commands that name the key, and lasts a second on each server.
		require.LessOrEqual(t, link.Count(proxy.Touching(name)), 2*len(f.Nodes())*int(2+time.Since(began)/time.Second))
	}
	require.NoError(t, writer.Forget(f.ctx, name))
	harness.Within(t, harness.Promptly, "the reader runs again", func() bool { return read() == "new" })
	for _, text := range []string{"a", "b", "c"} {
		require.NoError(t, texts(reader).Forget(f.ctx, name))
		require.Equal(t, text, must(texts(reader).Do(f.ctx, name, offer(text)))(t), "its own Forget shows at once")
		require.Equal(t, text, read())
	}
}

func TestOnceKeepsNoResultThatWasForgottenOrLost(t *testing.T) {
	t.Parallel()
	for _, lost := range []error{nil, rcoord.ErrLost} {
		f := newFixture(t)
		name, other := f.Name("x"), f.client()
		var waiter <-chan shared
		own, err := texts(f.client()).Do(f.ctx, name, func(context.Context) (string, error) {
			waiter = f.share(other, name, offer("fresh"))
			if f.awaitTickets(name, "once", 1); lost != nil {
				f.Do("DEL", name)
				return "stale", nil
			}
			return "stale", texts(other).Forget(f.ctx, name)
		})
		require.ErrorIs(t, err, lost)
		require.Equal(t, "stale", own)
		require.Equal(t, shared{text: "fresh"}, harness.Await(t, "the waiter runs", waiter))
	}
}

func runUntilKilled(child *harness.Child) error {
	return holdUntilKilled(child, func(ctx context.Context, c *rcoord.Client) error {
		running := make(chan error)
		go func() {
			running <- errOf(texts(c).Do(ctx, child.Args[0], func(ctx context.Context) (string, error) {
				running <- nil
				<-ctx.Done()
				return "", context.Cause(ctx)
			}))
		}()
		return <-running
	})
}

func TestOnceIsTakenOverByOneWaiter(t *testing.T) {
	t.Parallel()
	for _, runnerIs := range []string{"killed", "closed"} {
		t.Run(runnerIs, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			name := f.Name("x")
			var runs atomic.Int64
			var waiters []<-chan shared
			wait := func() {
				for _, c := range []*rcoord.Client{f.client(), f.client()} {
					for range 3 {
						waiters = append(waiters, f.share(c, name, func(context.Context) (string, error) {
							runs.Add(1)
							return "taken over", nil
						}))
					}
				}
				f.awaitTickets(name, "once", 2)
				require.Zero(t, runs.Load())
			}
			if runnerIs == "killed" {
				w := f.Worker("once", name)
				w.Expect("held")
				wait()
				w.Kill()
			} else {
				c := f.client()
				require.ErrorIs(t, errOf(texts(c).Do(f.ctx, name, func(ctx context.Context) (string, error) {
					wait()
					require.NoError(t, c.Close())
					return "", errors.Join(errWork, ctx.Err())
				})), context.Canceled)
			}
			for _, waiter := range waiters {
				require.Equal(t, shared{text: "taken over"}, harness.Await(t, "the waiter is served", waiter))
			}
			require.EqualValues(t, 1, runs.Load())
		})
	}
}

func TestFormatOfARunAndItsOutcomes(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name, stem := f.pinned()
	c := f.client(rcoord.WithLabel("label"))
	var waiter <-chan shared
	require.ErrorIs(t, errOf(texts(c).Do(f.ctx, name, func(context.Context) (string, error) {
		f.requireLines([]string{"rcoord:once", ownerPattern}, "ZRANGE", name, "0", "-1")
		f.requireLines([]string{"rcoord:once"}, "ZRANGEBYSCORE", name, "-1", "-1")
		waiter = f.share(c, name, offer("a second run"))
		f.awaitTickets(name, "once", 1)
		f.requireLines([]string{`30000 0 0 \d+ ` + inboxPattern + ownerPattern}, "ZRANGE", stem+"once-queue", "0", "-1")
		require.NoError(t, texts(c).Forget(f.ctx, name))
		f.requireLines([]string{"rcoord:once"}, "ZRANGEBYSCORE", name, "-2", "-2")
		return "", errWork
	})), errWork)
	harness.Await(t, "the waiter returns", waiter)
	require.Regexp(t, `^\d{16} `+errWork.Error()+`$`, f.text("GET", stem+"once-failure"))
	f.requireTTL(stem+"once-failure", 10*time.Second)

	require.NoError(t, texts(c).Forget(f.ctx, name))
	must(texts(c).Do(f.ctx, name, offer("text")))(t)
	f.requireLines([]string{"rcoord:once", ownerPattern, `="text"`}, "ZRANGE", name, "0", "-1")

	require.NoError(t, texts(c).Forget(f.ctx, name))
	must(texts(c).Do(f.ctx, name, func(context.Context) (string, error) { return "unkept", texts(c).Forget(f.ctx, name) }))(t)
	require.Regexp(t, `^result \d{16} \d{16} ="unkept"$`, f.text("GET", stem+"once-failure"))
	f.requireTTL(stem+"once-failure", 10*time.Second)

	require.ErrorIs(t, errOf(texts(c, verbatim).Do(f.ctx, name, offer(strings.Repeat("x", 1<<20+1)))), ronce.ErrInvalid)
	f.requireLines([]string{"rcoord:once", ownerPattern, `!unencodable: .+`}, "ZRANGE", name, "0", "-1")

	f.Do("DEL", name)
	f.Do("ZADD", name, "-1", "rcoord:once", "4000000000000", otherOwner, "4000000000001", `="by hand"`)
	require.Equal(t, "by hand", must(texts(c).Do(f.ctx, name, offer("text")))(t))
}
