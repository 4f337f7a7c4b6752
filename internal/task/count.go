package task

import (
	"context"
	"sync"
)

// Count is a number of calls in progress. Unlike with a sync.WaitGroup, calls may begin while
// somebody waits. The zero Count is ready.
type Count struct {
	mu    sync.Mutex
	calls int
	none  chan struct{} // closed when calls reaches 0; nil unless somebody waits
}

// Begin counts a call.
func (c *Count) Begin() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls++
}

// End ends a call that Begin has counted.
func (c *Count) End() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls--
	if c.calls == 0 && c.none != nil {
		close(c.none)
		c.none = nil
	}
}

// Wait returns once no call is in progress, or ctx has ended.
func (c *Count) Wait(ctx context.Context) {
	c.mu.Lock()
	if c.calls == 0 {
		c.mu.Unlock()
		return
	}
	if c.none == nil {
		c.none = make(chan struct{})
	}
	none := c.none
	c.mu.Unlock()
	select {
	case <-none:
	case <-ctx.Done():
	}
}
