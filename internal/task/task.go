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
	mu      sync.RWMutex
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

// Enter makes the calling goroutine a task until it calls Leave. It reports false, and Leave
// is not owed, if the group has been stopped.
func (g *Group) Enter() bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Add(1)
	return true
}

// Leave ends a task begun by Enter.
func (g *Group) Leave() { g.running.Done() }

// Go runs fn as a task, unless the group has been stopped.
func (g *Group) Go(fn func()) {
	if g.Enter() {
		go func() {
			defer g.Leave()
			fn()
		}()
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
