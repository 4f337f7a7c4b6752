// Package task lets a component stop and await the work that it runs in the background.
package task

import (
	"context"
	"sync"
	"time"
)

// Group is a set of running tasks that, once stopped, takes no new ones.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	mu      sync.RWMutex // keeps Go from starting a task after Stop has begun to wait
	running sync.WaitGroup
}

// NewGroup returns an empty Group.
func NewGroup() *Group {
	g := &Group{}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Context ends when the group is stopped.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs fn as a task, unless the group has been stopped.
func (g *Group) Go(fn func()) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.ctx.Err() == nil {
		g.running.Go(fn)
	}
}

// Stop ends the group's context and waits for its tasks.
func (g *Group) Stop() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.running.Wait()
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Signal leaves a wake-up in a channel of capacity one, unless one is there already.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Await returns fn's result, or false as soon as ctx ends; fn then finishes on its own. It is
// for calls of rueidis, which ignores ctx while it dials, while its queue is full, and on a
// connection that is synchronous.
func Await[T any](ctx context.Context, fn func() T) (result T, ok bool) {
	if ctx.Done() == nil {
		return fn(), true
	}
	done := make(chan T, 1)
	go func() { done <- fn() }()
	select {
	case result = <-done:
		return result, true
	case <-ctx.Done():
		return result, false
	}
}

// CloseRedisClient closes a rueidis client now, and again until any dial and its handshake must have ended.
// Otherwise rueidis would never close a connection that it was still making at the first Close.
func CloseRedisClient(rdb interface{ Close() }) {
	for _, d := range []time.Duration{time.Second, 4 * time.Second, 16 * time.Second} {
		time.AfterFunc(d, rdb.Close)
	}
	rdb.Close()
}
