package handle

import (
	"context"

	"github.com/rcoord/rcoord/internal/hold"
)

// Wanted is closed when somebody waits for the lock.
func (h Hold) Wanted() <-chan struct{} { return wantedContext(h.Hold).Done() }

// Wanted is closed when somebody waits for any of the locks.
func (b Bundle) Wanted() <-chan struct{} { return b.FirstOf(wantedContext) }

// wantedContext returns a ctx that ends when somebody waits for h's lock. If the hold has ended, the
// ctx never does.
func wantedContext(h *hold.Hold) context.Context {
	holder := holderOf(h)
	// The pin comes first. If the hold is still live after it, the grant has not been passed on, and
	// now never will be.
	holder.Pin()
	if h.Err() != nil {
		return context.Background()
	}
	return holder.Wanted()
}
