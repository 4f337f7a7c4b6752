package mixed

import (
	"context"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/ronce"
)

func init() {
	newer["once is left alone"] = (*play).onceIsLeftAlone
	newer["once leaves alone"] = (*play).onceLeavesAlone
	newer["unusable result"] = (*play).unusableResult
}

var holders = []string{"mutex", "fair", "setnx", "stamped", "writer", "reader", "all", "semaphore"}

// meddle has the release try all that it can on a sorted set, which must stay as it is.
func (p *play) meddle() {
	meddling := []request{
		try("counter", 1), {Op: "resume", Text: "token"}, {Op: "set limit", N: 5}, {Op: "set stock", N: 5}, {Op: "drain"},
		{Op: "set count", N: 5}, {Op: "count down"}, {Op: "done", Text: "job"}, {Op: "abort", Text: "why"},
	}
	for _, kind := range holders {
		meddling = append(meddling, try(kind, 1))
	}
	for _, kind := range mutexes {
		meddling = append(meddling, request{Op: "force", Kind: kind})
	}
	before, ttl := p.Do("ZRANGE", p.name, "0", "-1", "WITHSCORES").String(), p.Int("PTTL", p.name)
	for _, q := range meddling {
		require.NotEmpty(p.t, harness.Await(p.t, "the release answers", p.a.start(q)).Err, "%+v", q)
		require.Equal(p.t, before, p.Do("ZRANGE", p.name, "0", "-1", "WITHSCORES").String(), "%+v", q)
		require.InDelta(p.t, ttl, p.Int("PTTL", p.name), 60_000, "%+v", q)
	}
}

// onceIsLeftAlone has the release meddle with a run, and then with its result.
func (p *play) onceIsLeftAlone() {
	for offered := 1; offered <= 2; offered++ {
		g := ronce.New[int](p.Client(), "", 24*time.Hour, ronce.WithWatchdogTTL(time.Hour))
		got, err := g.Do(p.t.Context(), p.name, func(context.Context) (int, error) {
			p.meddle()
			return offered, nil
		})
		require.NoError(p.t, err)
		require.Equal(p.t, 1, got)
		p.meddle()
	}
}

func (p *play) onceLeavesAlone() {
	g := ronce.New[int](p.Client(), "", time.Hour)
	for _, kind := range holders {
		held := p.a.do(acquire(kind, 1))
		_, err := g.Do(p.t.Context(), p.name, func(context.Context) (int, error) { return 1, nil })
		require.ErrorIs(p.t, err, rcoord.ErrInvalid, kind)
		require.ErrorIs(p.t, g.Forget(p.t.Context(), p.name), rcoord.ErrInvalid, kind)
		p.a.release(held)
	}
}

// verbatim is a codec that takes any bytes for a value, so no stored text makes it fail.
var verbatim = ronce.WithCodec(
	func(text any) ([]byte, error) { return []byte(text.(string)), nil },
	func(data []byte, text any) error { *text.(*string) = string(data); return nil },
)

// once is the program's part in ronce. "compute" calls Do, whose function returns q.Text; without
// a text it waits for "finish", and then returns that request's text, or fails if there is none.
func (p *program) once(ctx context.Context, q request) (string, error) {
	var opts []ronce.Option
	if q.Kind == "verbatim" {
		opts = append(opts, verbatim)
	}
	g := ronce.New[string](p.client, "", time.Hour, opts...)
	stored, _ := p.runs.LoadOrStore(q.Name, make(chan request))
	finish := stored.(chan request)
	switch q.Op {
	case "finish":
		finish <- q
		return "", nil
	case "forget":
		return "", g.Forget(ctx, q.Name)
	}
	do := g.Do
	if q.Try {
		do = g.TryDo
	}
	return do(ctx, q.Name, func(context.Context) (string, error) {
		text := q.Text
		if text == "" {
			text = (<-finish).Text
		}
		if text == "" {
			return "", errors.New("the database is down")
		}
		return text, nil
	})
}

func compute(text string) request { return request{Op: "compute", Text: text} }

// runAndWait has a begin a run, and b wait for it.
func (p *play) runAndWait() (runner, waiter <-chan reply) {
	runner = p.a.start(compute(""))
	harness.Eventually(p.t, p.a.label+" runs", func() bool { return p.Int("EXISTS", p.name) == 1 })
	p.b.fails(rcoord.ErrNotAcquired, request{Op: "compute", Text: "a second run", Try: true})
	return runner, p.queue(p.b, compute("the waiter's"))
}

func (p *play) sharedResult() {
	runner, waiter := p.runAndWait()
	p.a.do(request{Op: "finish", Text: "the runner's"})
	require.Equal(p.t, "the runner's", p.a.await(runner).Text)
	require.Equal(p.t, "the runner's", p.b.await(waiter).Text)
	require.Equal(p.t, "the runner's", p.b.do(compute("a second run")).Text)

	p.b.do(request{Op: "forget"})
	require.Equal(p.t, "fresh", p.b.do(compute("fresh")).Text)
	harness.Eventually(p.t, "the Forget reaches "+p.a.label, func() bool { return p.a.do(compute("a third run")).Text == "fresh" })
}

func (p *play) sharedFailure() {
	runner, waiter := p.runAndWait()
	p.a.do(request{Op: "finish"})
	require.Equal(p.t, "the database is down", harness.Await(p.t, "the run fails", runner).Err)
	require.Contains(p.t, p.b.awaitError(ronce.ErrFailed, waiter).Err, "the database is down")
	require.Equal(p.t, "next", p.b.do(compute("next")).Text)
}

func (p *play) forgottenRun() {
	runner, waiter := p.runAndWait()
	p.b.do(request{Op: "forget"})
	p.a.do(request{Op: "finish", Text: "stale"})
	require.Equal(p.t, "stale", p.a.await(runner).Text)
	require.Equal(p.t, "the waiter's", p.b.await(waiter).Text)
	require.Equal(p.t, "the waiter's", p.a.do(compute("a third run")).Text)
}

// unusableResult has the release wait for work whose result is unusable, and ask for it afterwards.
func (p *play) unusableResult() {
	requireUnusable(p, ronce.ErrInvalid, strings.Repeat("x", 1<<20+1), verbatim)
	requireUnusable(p, ronce.ErrInvalid, math.NaN())
	requireUnusable(p, ronce.ErrDecode, errors.ErrUnsupported)
}

func requireUnusable[T any](p *play, want error, value T, opts ...ronce.Option) {
	g := ronce.New[T](p.Client(), "", time.Hour, opts...)
	again := request{Op: "compute", Kind: "verbatim", Text: "a second run"}
	var waiter <-chan reply
	_, err := g.Do(p.t.Context(), p.name, func(context.Context) (T, error) {
		waiter = p.queue(p.a, again)
		return value, nil
	})
	require.ErrorIs(p.t, err, want)
	for _, pending := range []<-chan reply{waiter, p.a.start(again), p.a.start(compute("a second run"))} {
		got := harness.Await(p.t, "the release answers", pending)
		require.Contains(p.t, got.Err, "codable: ")
		require.Empty(p.t, got.Text)
	}
	p.a.do(request{Op: "forget"})
	require.Zero(p.t, p.Int("EXISTS", p.name))
	require.Zero(p.t, p.Int("EXISTS", keys.Stem(p.name)+"once-queue"))
}
