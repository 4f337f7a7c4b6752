package primitives

import (
	"time"

	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/ronce"
	"github.com/rcoord/rcoord/rsemaphore"
)

// Option is the same option for each package that has it.
type Option struct {
	lock      rlock.Option
	semaphore rsemaphore.Option
	once      ronce.Option
}

// Watchdog is WithWatchdogTTL, for a row that is Leased.
func Watchdog(d time.Duration) Option {
	return Option{rlock.WithWatchdogTTL(d), rsemaphore.WithWatchdogTTL(d), ronce.WithWatchdogTTL(d)}
}

// MaxHold is WithMaxHold, for a row that is Leased.
func MaxHold(d time.Duration) Option {
	return Option{rlock.WithMaxHold(d), rsemaphore.WithMaxHold(d), ronce.WithMaxHold(d)}
}

// Fixed is WithFixedTTL, for a row that has a Handle.
func Fixed(d time.Duration) Option {
	return Option{lock: rlock.WithFixedTTL(d), semaphore: rsemaphore.WithFixedTTL(d)}
}

// Wait is WithWait, for a row that has a WaitLimit.
func Wait(d time.Duration) Option {
	return Option{rlock.WithWait(d), rsemaphore.WithWait(d), ronce.WithWait(d)}
}

func lockOptions(opts []Option) (all []rlock.Option) {
	for _, o := range opts {
		all = append(all, o.lock)
	}
	return all
}

func semaphoreOptions(opts []Option) (all []rsemaphore.Option) {
	for _, o := range opts {
		all = append(all, o.semaphore)
	}
	return all
}

func onceOptions(opts []Option) (all []ronce.Option) {
	for _, o := range opts {
		all = append(all, o.once)
	}
	return all
}
