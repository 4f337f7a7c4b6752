package hold

import (
	"errors"

	"github.com/rcoord/rcoord/internal/errs"
)

// MarkReleased ends the hold and removes it from its Set. If it was the last hold, the caller must
// release the grant, and that release reports any loss. For any other hold, err reports the loss.
func (h *Hold) MarkReleased() (last bool, err error) {
	s := h.set
	// The grant is asked, and not the holds, because a lease can be lost after Stop has ended them.
	leaseErr := s.grant.Err()
	if leaseErr != nil {
		s.End(leaseErr)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if h.released {
		return false, errs.ErrNotHeld
	}
	h.release()
	if len(s.unreleased) == 0 {
		return true, nil
	}
	if errors.Is(leaseErr, errs.ErrLost) {
		return false, leaseErr
	}
	return false, nil
}

// MarkReleasedIfOnly is MarkReleased for a call that needs the whole grant, such as Transfer. It fails
// unless h is the only hold of its Set. After a failure the hold is as it was.
//
// refusal is the caller's own reason to fail, or nil. It is ignored if the hold has been lost: then
// the hold is released, and the caller hears of the loss from the grant.
func (h *Hold) MarkReleasedIfOnly(refusal error) error {
	s := h.set
	s.checkLease()
	s.mu.Lock()
	defer s.mu.Unlock()
	if h.released {
		return h.err
	}
	if len(s.unreleased) > 1 {
		if h.err != nil {
			return h.err
		}
		return errs.Invalid("the lock has been re-entered; release the other holds first")
	}
	if refusal != nil && !errors.Is(h.err, errs.ErrLost) {
		return refusal
	}
	h.release()
	return nil
}

// release moves the hold to its final state. The Set's mutex is held.
func (h *Hold) release() {
	h.released = true
	h.end(errs.ErrNotHeld)
	// If Stop has already ended the hold, end does nothing, and a run may still wait to re-enter it.
	h.wakeRefusedWaiters()
	h.cancelRuns()
	h.set.remove(h)
	h.freePlaces()
}
