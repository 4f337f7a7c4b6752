//go:build interop

package redisson

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/rsemaphore"
)

func semaphoreChannel(name string) string { return keys.Redisson("redisson_sc", name) }

// result fails the test on an error: result(f())(t) is f's value.
func result[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func semaphoreValues(t *testing.T, p pair) {
	ctx, name := t.Context(), p.Lasting("permits")
	counter := rsemaphore.NewCounter(p.client, name)
	p.java.expect("true", "RSemaphore.trySetPermits", name, "5")
	require.False(t, result(counter.TrySet(ctx, 9))(t))
	require.NoError(t, counter.TryAcquire(ctx, 2))
	p.java.expect("3", "RSemaphore.availablePermits", name)
	p.java.expect("false", "RSemaphore.tryAcquire", name, "4")
	p.java.expect("true", "RSemaphore.tryAcquire", name, "2")
	require.ErrorIs(t, counter.TryAcquire(ctx, 2), rsemaphore.ErrNotAcquired)
	p.java.call("RSemaphore.addPermits", name, "3")
	require.EqualValues(t, 4, result(counter.Drain(ctx))(t))
	require.NoError(t, counter.Release(ctx, 7))
	p.java.expect("7", "RSemaphore.drainPermits", name)
	require.Zero(t, result(counter.Available(ctx))(t))

	p.Do("DEL", name)
	require.True(t, result(counter.TrySet(ctx, 2))(t))
	p.java.expect("false", "RSemaphore.trySetPermits", name, "9")
	p.java.expect("2", "RSemaphore.availablePermits", name)
}

// Java's waiters have no timer here: only a message can wake them.
func semaphoreWakeUps(t *testing.T, p pair) {
	for title, give := range map[string]func(*rsemaphore.Counter) error{
		"Release":    func(c *rsemaphore.Counter) error { return c.Release(t.Context(), 2) },
		"Add":        func(c *rsemaphore.Counter) error { return c.Add(t.Context(), 2) },
		"{a}:TrySet": func(c *rsemaphore.Counter) error { _, err := c.TrySet(t.Context(), 2); return err },
	} {
		name := p.Lasting(title)
		counter := rsemaphore.NewCounter(p.client, name)
		javaIn := p.javaWaits(semaphoreChannel(name), "RSemaphore.acquire", name, "2")
		require.NoError(t, give(counter))
		p.javaGetsIn(javaIn)

		goIn := p.goWaits(func(ctx context.Context) error { return counter.Acquire(ctx, 2) })
		p.java.call("RSemaphore.release", name, "3")
		p.goGetsIn(goIn)
		p.java.expect("1", "RSemaphore.availablePermits", name)
	}
}

// A negative number on the channel would throw in Java's listener, and show in its log.
func semaphoreBelowZero(t *testing.T, p pair) {
	name := p.Lasting("permits")
	counter := rsemaphore.NewCounter(p.client, name)
	in := p.javaWaits(semaphoreChannel(name), "RSemaphore.acquire", name, "1")
	require.NoError(t, counter.Add(t.Context(), -3))
	require.NoError(t, counter.Release(t.Context(), 1))
	require.NoError(t, counter.Release(t.Context(), 2))
	harness.Never(t, settle, "Java has a permit", in)
	require.NoError(t, counter.Release(t.Context(), 1))
	p.javaGetsIn(in)
}
