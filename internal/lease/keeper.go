package lease

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/event"
	"github.com/rcoord/rcoord/internal/hub"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
)

// Keeper is a client's set of leases.
type Keeper struct {
	hub   *hub.Hub
	log   *slog.Logger
	sink  event.Sink
	tasks *task.Group

	tracked atomic.Int64 // how many leases have a tracker

	mu     sync.Mutex
	leases map[*Lease]struct{} // nil once closed
}

// NewKeeper returns a Keeper that watches long holds through h.
func NewKeeper(h *hub.Hub, log *slog.Logger, sink event.Sink) *Keeper {
	return &Keeper{hub: h, log: log, sink: sink, tasks: task.NewGroup(), leases: map[*Lease]struct{}{}}
}

// Start keeps a hold that is valid for v. Its lease is ttl, renewed or not.
func (k *Keeper) Start(claim *store.Claim, ttl time.Duration, renewed bool, v store.Validity) (*Lease, error) {
	now := time.Now()
	v.TTL = min(v.TTL, ttl) // A minimum hold keeps the key for longer than the lease.
	l := &Lease{
		keeper: k, claim: claim, ttl: ttl, renewed: renewed,
		deadline: Deadline(v), trackAt: now.Add(trackAfter), seen: claim.Owner,
	}
	l.count.Store(1)
	if renewed {
		l.renewAt = v.Since.Add(v.TTL / 3)
		if l.claimed = v.TTL < ttl.Truncate(time.Millisecond); l.claimed {
			l.renewAt = now.Add(min(raiseAfter, v.TTL/6))
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.leases == nil {
		return nil, errs.ErrClosed
	}
	k.leases[l] = struct{}{}
	l.timer = time.AfterFunc(l.next(), l.tick)
	return l, nil
}

func (k *Keeper) forget(l *Lease) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.leases, l)
}

// Close ends every lease with ErrClosed and frees none. The code under a hold may need a whole
// lease to wind down, so one that has only a claim TTL is raised first.
func (k *Keeper) Close() {
	k.mu.Lock()
	leases := slices.Collect(maps.Keys(k.leases))
	k.leases = nil
	k.mu.Unlock()
	var raising sync.WaitGroup
	for _, l := range leases {
		l.mu.Lock()
		claimed := l.claimed && l.err == nil
		_ = l.finish(errs.ErrClosed)
		if claimed {
			raising.Go(func() {
				if v, err := l.claim.Renew(context.Background(), l.ttl, l.count.Load()); err == nil {
					l.mu.Lock()
					defer l.mu.Unlock()
					l.deadline = Deadline(v) // For Stop, which tells a late Unlock from a lost one.
				}
			})
		}
	}
	raising.Wait()
	k.tasks.Stop()
}
