package hold

import (
	"context"
	"slices"
	"sync"
)

// Grant is the lease that the holds of a Set share.
type Grant interface {
	// Err returns why the lease has ended, or nil. It reads the clock.
	Err() error
	// SetCount is told how many holds there are.
	SetCount(int)
	// AfterEnd has a function called when the lease ends, or immediately if it has ended.
	AfterEnd(func(error)) (stop func())
}

// Key names a lock of one client. Holds with the zero Key cannot be re-entered.
type Key struct{ Client, Primitive, Name string }

// Set is the holds on one grant. Its mutex also guards the state of those holds.
type Set struct {
	grant Grant
	key   Key

	mu         sync.Mutex
	unreleased []*Hold
	endErr     error // why the lease ended
	stopErr    error // why the holders were asked to stop

	// Most Sets only ever have one hold. These two fields let such a Set do without allocations.
	outermost Hold
	storage   [1]*Hold // the first array of unreleased
}

// Init starts the Set on a grant, and returns its outermost hold.
func (s *Set) Init(ctx context.Context, grant Grant, key Key, reading bool) *Hold {
	s.grant = grant
	s.key = key
	s.storage[0] = &s.outermost
	s.unreleased = s.storage[:]
	s.outermost.takenInRun = EnclosingRun(ctx)
	s.outermost.init(ctx, s, nil, reading)
	return &s.outermost
}

// End ends the holds that have not been released, because the lease has ended.
func (s *Set) End(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.endErr != nil || len(s.unreleased) == 0 {
		return
	}
	s.endErr = err
	for _, h := range s.unreleased {
		h.end(err)
		// If Stop has already ended the hold, end does nothing, and a run may still wait to re-enter it.
		h.wakeRefusedWaiters()
	}
}

// Stop asks the holders to stop, while the lease goes on. A run is allowed to finish, so the holds
// that it has taken end only if they are still there afterwards.
func (s *Set) Stop(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopErr = err
	for _, h := range s.unreleased {
		h.endAfterRun(err)
	}
}

// checkLease reads the clock, and ends the holds if the lease has ended.
func (s *Set) checkLease() {
	err := s.grant.Err()
	if err != nil {
		s.End(err)
	}
}

// add takes in a re-entry. The mutex is held.
func (s *Set) add(h *Hold) {
	s.unreleased = append(s.unreleased, h)
	s.grant.SetCount(len(s.unreleased))
	if s.stopErr != nil {
		h.endAfterRun(s.stopErr)
	}
}

// remove takes out a hold that has been released. The mutex is held.
func (s *Set) remove(h *Hold) {
	// The search starts at the back, because holds are mostly released innermost first.
	for i, other := range slices.Backward(s.unreleased) {
		if other == h {
			s.unreleased = slices.Delete(s.unreleased, i, i+1)
			break
		}
	}
	if len(s.unreleased) > 0 {
		s.grant.SetCount(len(s.unreleased))
	}
}
