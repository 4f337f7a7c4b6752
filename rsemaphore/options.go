package rsemaphore

import (
	"time"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/handle"
	"github.com/rcoord/rcoord/internal/store"
)

// Option configures a Semaphore or Counter. A bad value makes every call on it fail with
// [ErrInvalid], and so does a lease for a Counter.
type Option func(*config) error

type config struct{ handle.Spec }

func configure(c *rcoord.Client, kind *store.Kind, name string, opts []Option) handle.Spec {
	conf := config{handle.NewSpec(c, kind, name)}
	conf.Refuse(errs.Apply(&conf, opts))
	return conf.Spec
}

// WithWait limits the wait, not the work; 0 is a single try. The default is the Client's.
func WithWait(d time.Duration) Option {
	return func(c *config) error { return c.SetWait(d) }
}

// WithWatchdogTTL gives permits a lease, of at least 100 ms, that is renewed until Release.
// The default is the Client's.
func WithWatchdogTTL(d time.Duration) Option {
	return func(c *config) error { return c.SetWatchdogTTL(d) }
}

// WithFixedTTL gives permits a lease, of at least 100 ms, that is not renewed.
func WithFixedTTL(d time.Duration) Option {
	return func(c *config) error { return c.SetFixedTTL(d) }
}

// WithMaxHold ends the permits with [ErrLost] d after their grant, and stops renewing them. Redis
// takes them back at Release, or else within a lease.
func WithMaxHold(d time.Duration) Option {
	return func(c *config) error { return c.SetMaxHold(d) }
}
