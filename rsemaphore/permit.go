package rsemaphore

import (
	"context"
	"runtime"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/handle"
)

// Permit is the permits of one Acquire. The nil Permit that a failed Acquire returns acts as one
// that has been released.
type Permit struct {
	name    string
	hold    handle.Hold
	cleanup runtime.Cleanup
}

// absent reports whether p is a nil or zero Permit.
func (p *Permit) absent() bool { return p == nil || p.hold.Hold == nil }

// Release gives the permits back, even if ctx has been cancelled. It returns [ErrLost] if they
// were lost before, and [ErrNotHeld] the second time. After [ErrUnavailable] the release is
// retried in the background, and the lease bounds it.
func (p *Permit) Release(ctx context.Context) error {
	if p.absent() {
		return ErrNotHeld
	}
	p.cleanup.Stop()
	return errs.About("release", p.name, p.hold.Release(ctx))
}

// Extend makes d the time that remains of a [WithFixedTTL] lease, be that longer or shorter.
// It works while [rcoord.Client.Shutdown] waits, also with the held ctx.
func (p *Permit) Extend(ctx context.Context, d time.Duration) error {
	if p.absent() {
		return ErrNotHeld
	}
	return errs.About("extend", p.name, p.hold.Extend(ctx, d))
}

// Done is closed when the permits are released or lost, or their Client is closed.
func (p *Permit) Done() <-chan struct{} {
	if p.absent() {
		return handle.ClosedChannel()
	}
	return p.hold.Done()
}

// Err returns nil while Done is open, and then [ErrNotHeld], [ErrLost] or [ErrClosed].
func (p *Permit) Err() error {
	if p.absent() {
		return ErrNotHeld
	}
	return p.hold.Err()
}
