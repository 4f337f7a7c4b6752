package rlock

import (
	"context"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord"
)

// RWMutex is a named lock that one writer or any number of readers hold, each with its own lease.
//
// Callers are served in arrival order, so nobody starves, and the readers at the head of the
// queue enter together. Reads nest freely, also in a write; a write inside a read is [ErrInvalid].
// A [Mutex] of the same name counts as a writer.
type RWMutex struct{ writer, reader Mutex }

// NewRW returns a read-write lock.
func NewRW(c *rcoord.Client, name string, opts ...Option) *RWMutex {
	m := NewFair(c, name, opts...)
	rw := &RWMutex{writer: *m, reader: *m}
	rw.reader.config.Terms.Weight = 1  // A weight is what makes a hold a read.
	rw.reader.config.Terms.MinHold = 0 // WithMinHold does not apply to reads.
	return rw
}

// Lock is [Mutex.Lock] for a writer.
func (rw *RWMutex) Lock(ctx context.Context) (context.Context, *Hold, error) {
	return rw.writer.Lock(ctx)
}

// TryLock is [Mutex.TryLock] for a writer.
func (rw *RWMutex) TryLock(ctx context.Context) (context.Context, *Hold, error) {
	return rw.writer.TryLock(ctx)
}

// Do is [Mutex.Do] for a writer.
func (rw *RWMutex) Do(ctx context.Context, fn func(context.Context) error) error {
	return rw.writer.Do(ctx, fn)
}

// TryDo is [Mutex.TryDo] for a writer.
func (rw *RWMutex) TryDo(ctx context.Context, fn func(context.Context) error) error {
	return rw.writer.TryDo(ctx, fn)
}

// RLock is [Mutex.Lock] for a reader.
func (rw *RWMutex) RLock(ctx context.Context) (context.Context, *Hold, error) {
	return rw.reader.Lock(ctx)
}

// TryRLock is [Mutex.TryLock] for a reader. It fails while a writer is waiting.
func (rw *RWMutex) TryRLock(ctx context.Context) (context.Context, *Hold, error) {
	return rw.reader.TryLock(ctx)
}

// RDo is [Mutex.Do] for a reader.
func (rw *RWMutex) RDo(ctx context.Context, fn func(context.Context) error) error {
	return rw.reader.Do(ctx, fn)
}

// TryRDo is [Mutex.TryDo] for a reader.
func (rw *RWMutex) TryRDo(ctx context.Context, fn func(context.Context) error) error {
	return rw.reader.TryDo(ctx, fn)
}

// Fence is [Mutex.Fence]. held must carry the write hold.
func (rw *RWMutex) Fence(held context.Context) (int64, error) { return rw.writer.Fence(held) }

// Exec is [Mutex.Exec]. held must carry the write hold.
func (rw *RWMutex) Exec(held context.Context, cmds ...rueidis.Completed) ([]rueidis.RedisMessage, error) {
	return rw.writer.Exec(held, cmds...)
}

// Status is [Mutex.Status].
func (rw *RWMutex) Status(ctx context.Context) (Status, error) { return rw.writer.Status(ctx) }

// CachedLocked is [Mutex.CachedLocked]. It counts readers too.
func (rw *RWMutex) CachedLocked(ctx context.Context) (bool, error) {
	return rw.writer.CachedLocked(ctx)
}

// ForceUnlock is [Mutex.ForceUnlock]. It removes the writer, or all the readers.
func (rw *RWMutex) ForceUnlock(ctx context.Context) (bool, error) { return rw.writer.ForceUnlock(ctx) }
