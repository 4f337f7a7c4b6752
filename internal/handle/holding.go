package handle

import (
	"context"
	"runtime"
	"time"
)

// Holding is a Hold or a Bundle. It is what a public handle, such as an rlock.Hold, refers to.
type Holding interface {
	Context() context.Context
	Done() <-chan struct{}
	Err() error
	Release(context.Context) error
	Extend(context.Context, time.Duration) error
	Transfer(context.Context, time.Duration) (string, error)
	Downgrade(context.Context) (Hold, error)
	Wanted() <-chan struct{}

	logForgotten()
}

// WarnIfForgotten has a warning logged if public, the only handle of h, is garbage collected before
// the returned cleanup is stopped.
func WarnIfForgotten[T any](public *T, h Holding) runtime.Cleanup {
	return runtime.AddCleanup(public, Holding.logForgotten, h)
}

// logForgotten logs a hold that nothing refers to, if it is still being renewed. It runs on the
// runtime's cleanup goroutine, so it must not wait for the engine.
func (h Hold) logForgotten() {
	holder := h.holder()
	if holder.Renewed() && h.KnownErr() == nil {
		const message = "rcoord: a hold was never released, and nothing refers to it; it is renewed until the client closes"
		holder.client.Config().Log.Warn(message, "key", holder.Claim().Key)
	}
}

// logForgotten logs only the first of the holds.
func (b Bundle) logForgotten() { Hold{b.Holds()[0]}.logForgotten() }

// ClosedChannel returns the Done of a public handle that has no hold.
func ClosedChannel() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}
