package rsemaphore

import (
	"time"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/core"
	"github.com/rcoord/rcoord/internal/hold"
	"github.com/rcoord/rcoord/internal/store"
)

// Option configures a Semaphore or Counter. A bad value makes every call on it fail with
// [ErrInvalid], and so does a lease for a Counter.
type Option func(*config) error

type config struct{ hold.Spec }

func configure(c *rcoord.Client, kind *store.Kind, name string, opts []Option) hold.Spec {
	conf := config{hold.NewSpec((*core.Core)(c), kind, name)}
	conf.Refuse(hold.Apply(&conf, opts))
	return conf.Spec
}

// WithWait limits the wait, not the work; 0 is a single try. The default is the Client's.
func WithWait(d time.Duration) Option {
	return func(c *config) error { return c.SetWait(d) }
}

// WithWatchdogTTL gives permits a lease, of at least 100 ms, that is renewed until Release.
// The default is the Client's.
func WithWatchdogTTL(d time.Duration) Option {
	return func(c *config) error { return c.SetLease(d, true) }
}

// WithFixedTTL gives permits a lease, of at least 100 ms, that is not renewed.
func WithFixedTTL(d time.Duration) Option {
	return func(c *config) error { return c.SetLease(d, false) }
}
