package hold

import (
	"context"
	"errors"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/lease"
)

var errNotCarried = errs.Both(errs.ErrNotHeld, errors.New("ctx does not carry a hold on this lock"))

// holder returns the family whose exclusive hold ctx carries, and pins its tenure.
func (s *Spec) holder(held context.Context) (*family, error) {
	if err := s.Ready(held); err != nil {
		return nil, err
	}
	h := s.find(held)
	if h == nil {
		return nil, errNotCarried
	}
	f := h.family
	f.check()
	f.mu.Lock()
	defer f.mu.Unlock()
	if h.err != nil {
		return nil, h.err
	}
	if f.tenure.Claim().Weight > 0 {
		return nil, errs.Invalid("ctx carries a read hold, and only a writer can do this")
	}
	f.tenure.Pin()
	return f, nil
}

// heed ends the family if err is Redis saying that it no longer holds the lock.
func (f *family) heed(err error) error {
	if errors.Is(err, errs.ErrLost) && !errors.Is(err, context.Canceled) {
		f.end(f.tenure.Lose(lease.ErrRemoved))
		return lease.ErrRemoved
	}
	return err
}

// Fence returns the fencing token of the hold that held carries.
func (s *Spec) Fence(held context.Context, ttl time.Duration) (int64, error) {
	f, err := s.holder(held)
	if err != nil {
		return 0, err
	}
	f.mu.Lock()
	token := f.fence
	f.mu.Unlock()
	if token != 0 {
		return token, nil
	}
	if token, err = f.tenure.Claim().Fence(held, ttl); err != nil {
		return 0, f.heed(err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fence == 0 {
		f.fence = token
	}
	return f.fence, nil
}

// Exec runs commands if Redis still has the hold that held carries.
func (s *Spec) Exec(held context.Context, cmds []rueidis.Completed) ([]rueidis.RedisMessage, error) {
	f, err := s.holder(held)
	if err != nil {
		return nil, err
	}
	replies, err := f.tenure.Claim().Exec(held, cmds)
	return replies, f.heed(err)
}

// Extend gives a fixed lease d from now.
func (h *Hold) Extend(ctx context.Context, d time.Duration) error {
	if err := errs.Both(h.family.core.Ready(ctx), lease.Check("d", d)); err != nil {
		return err
	}
	if err := h.Err(); err != nil {
		return err
	}
	if h.family.tenure.Renewed() {
		return errs.Invalid("Extend is for holds taken WithFixedTTL; the watchdog renews this one")
	}
	return h.family.tenure.Extend(ctx, d)
}

// Transfer ends the hold, leaves the lock taken for ttl, and returns the token for Resume.
func (h *Hold) Transfer(ctx context.Context, ttl time.Duration) (string, error) {
	f := h.family
	if err := errs.Both(f.core.Ready(ctx), lease.Check("ttl", ttl)); err != nil {
		return "", err
	}
	ended := errs.Ended(ctx)
	f.check()
	f.mu.Lock()
	err := h.err
	switch {
	case err != nil:
	case f.tenure.Claim().Weight > 0:
		err = errs.Invalid("a read hold cannot be transferred")
	case len(f.live) > 1:
		err = errs.Invalid("the lock has been re-entered; release the other holds first")
	case ended != nil:
		err = ended
	default:
		h.leave()
	}
	f.mu.Unlock()
	if err != nil {
		return "", err
	}
	// ctx is usually the held one, which has just ended.
	token, err := f.tenure.Transfer(context.WithoutCancel(ctx), ttl)
	f.released(ctx, err)
	return token, err
}

// Evict ends the innermost hold that held carries as lost, and removes it from Redis.
// It is for package rcoordtest.
func Evict(held context.Context) error {
	h := carried(OrBackground(held))
	if h == nil {
		return errs.Both(errs.ErrNotHeld, errors.New("ctx carries no hold"))
	}
	if err := h.Err(); err != nil {
		return err
	}
	_ = h.family.heed(errs.ErrLost)
	return h.family.tenure.Claim().Release(context.WithoutCancel(held))
}
