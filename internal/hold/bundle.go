package hold

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// bundleCheckInterval is how long a bundle's ctx relies on the last check of its leases. It is well
// within the safety margin of any lease.
const bundleCheckInterval = time.Millisecond

// Bundle is holds on several locks, under one ctx.
type Bundle struct {
	ctx   heldContext
	holds []*Hold
	byKey map[Key]*Hold

	ended context.Context // ends with the first of the holds, but not with the caller's ctx
	end   func(error)     // cancels both ended and ctx

	created   time.Time
	checkedAt atomic.Int64 // when the leases were last checked, as a time.Duration since created

	watchFirst sync.Once
	first      chan struct{} // the result of FirstOf
}

// NewBundle returns an empty Bundle, and the ctx to acquire its holds with. That ctx ends with any of
// the holds, so the wait for a later lock stops if an earlier one is lost.
func NewBundle(ctx context.Context) (*Bundle, context.Context) {
	b := &Bundle{byKey: map[Key]*Hold{}, created: time.Now()}
	inner, cancelInner := context.WithCancelCause(ctx)
	ended, cancelEnded := context.WithCancelCause(context.Background())
	b.ctx = heldContext{Context: inner, bundle: b, outer: carriedBy(ctx)}
	b.ended = ended
	b.end = func(err error) {
		cancelEnded(err)
		cancelInner(err)
	}
	return b, inner
}

// Add makes a hold part of the bundle. All holds must be added before Context is used.
func (b *Bundle) Add(h *Hold) {
	b.holds = append(b.holds, h)
	b.byKey[h.set.key] = h
	b.ctx.hold = h

	h.set.mu.Lock()
	defer h.set.mu.Unlock()
	h.onEnd = b.end
	if h.err != nil {
		b.end(h.err)
	}
}

// Discard ends a bundle that is not going to be used.
func (b *Bundle) Discard() { b.end(nil) }

// Holds returns the holds, in the order in which they were added.
func (b *Bundle) Holds() []*Hold { return b.holds }

// Context returns the held ctx, which carries every hold.
func (b *Bundle) Context() context.Context { return &b.ctx }

// Done is closed when any of the holds is no longer live.
func (b *Bundle) Done() <-chan struct{} {
	b.checkLeases()
	return b.ended.Done()
}

// Err returns nil while Done is open, and then why it was closed.
func (b *Bundle) Err() error {
	b.checkLeases()
	return context.Cause(b.ended)
}

// FirstOf calls contextOf for each hold. It returns a channel that is closed when the first of those
// ctxs ends, unless the bundle has ended before. Later calls return the same channel.
func (b *Bundle) FirstOf(contextOf func(*Hold) context.Context) <-chan struct{} {
	b.watchFirst.Do(func() {
		b.first = make(chan struct{})
		closeFirst := sync.OnceFunc(func() { close(b.first) })
		for _, h := range b.holds {
			stop := context.AfterFunc(contextOf(h), closeFirst)
			context.AfterFunc(b.ended, func() { stop() })
		}
	})
	return b.first
}

// checkLeases reads the clock, and ends the bundle if the lease of any hold has ended.
func (b *Bundle) checkLeases() {
	began := time.Since(b.created)
	for _, h := range b.holds {
		h.set.checkLease()
	}
	b.checkedAt.Store(int64(began))
}

// checkLeasesIfDue is checkLeases for the ctx's Err. That is called very often, so its cost must not
// grow with the size of the bundle.
func (b *Bundle) checkLeasesIfDue() {
	sinceCheck := time.Since(b.created) - time.Duration(b.checkedAt.Load())
	if sinceCheck > bundleCheckInterval {
		b.checkLeases()
	}
}
