package core

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hub"
	"github.com/rcoord/rcoord/internal/script"
)

// ErrRefused is matched by the error of a subscription that the server does not allow.
var ErrRefused = errors.New("redis refused the subscription")

// Subscribe listens to a target, and returns once the server has confirmed that. notify gets
// the events that follow the confirmation, and must not block.
func (c *Core) Subscribe(ctx context.Context, h *hub.Hub, target hub.Target, notify func(hub.Event)) (*hub.Listener, error) {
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
	var err error
	select {
	case refusal := <-answer:
		if refusal == nil {
			return listener, nil
		}
		err = errs.Both(ErrRefused, refusal)
	case <-time.After(script.Patience):
		err = fmt.Errorf("%w: no answer in time", errs.ErrUnavailable)
		if last := trouble.Load(); last != nil {
			err = fmt.Errorf("%w: %s", errs.ErrUnavailable, (*last).Error())
		}
	case <-ctx.Done():
		err = errs.Unanswered(ctx)
	case <-c.Life().Done():
		err = errs.ErrClosed
	}
	listener.Close()
	return nil, err
}
