package core

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hub"
)

// ErrRefused is matched by the error of a subscription that the server does not allow.
var ErrRefused = errors.New("redis refused the subscription")

// Subscribe listens to a target, and waits for up to patience for the server to confirm that.
// notify gets the events that follow the confirmation, and must not block.
//
// The listener has to be closed after an error too. Until then it goes on trying.
func (c *Core) Subscribe(ctx context.Context, h *hub.Hub, target hub.Target, patience time.Duration, notify func(hub.Event)) (*hub.Listener, error) {
	if err := errs.Ended(ctx); err != nil {
		return nil, err
	}
	var trouble atomic.Pointer[error]
	answer, answered := make(chan error, 1), false
	listener := h.Listen(target, func(ev hub.Event) {
		switch {
		case answered:
			notify(ev)
		case ev.Signal == hub.Down:
			trouble.Store(&ev.Err)
		case ev.Signal != hub.Message:
			answered = true
			answer <- ev.Err
		}
	})
	select {
	case refusal := <-answer:
		if refusal != nil {
			return listener, errs.Both(ErrRefused, refusal)
		}
		return listener, nil
	case <-time.After(patience):
		if last := trouble.Load(); last != nil {
			return listener, fmt.Errorf("%w: %s", errs.ErrUnavailable, (*last).Error())
		}
		return listener, fmt.Errorf("%w: no answer in time", errs.ErrUnavailable)
	case <-ctx.Done():
		return listener, errs.Unanswered(ctx)
	case <-c.Life().Done():
		return listener, errs.ErrClosed
	}
}
