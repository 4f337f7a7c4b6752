package sender

import (
	"context"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/task"
)

// lateSender stands in for a closed Sender, for as long as releases keep coming.
type lateSender struct {
	turn   chan struct{} // guards the rest, also while connecting
	sender *Sender
	users  int
}

// afterClose deals with a call that a closed Sender will not send. A hold outlives its client,
// because code may still be running under it, so its release has to as well.
func (s *Sender) afterClose(c *Call) {
	earlier, _ := c.GiveUp()
	if !c.Cleanup {
		c.Done(earlier, errs.ErrClosed)
		return
	}
	ctx, cancel := context.WithDeadline(context.Background(), c.began.Add(Limit))
	defer cancel()
	r, ok := task.Await(ctx, func() result { return s.sendLate(ctx, c) })
	if !ok {
		r = result{reply: Reply{MaybeRan: true}, err: errs.ErrSilent}
	}
	r.reply.MaybeRan = r.reply.MaybeRan || earlier.MaybeRan
	c.Done(r.reply, r.err)
}

func (s *Sender) sendLate(ctx context.Context, c *Call) result {
	late := &s.late
	select {
	case late.turn <- struct{}{}:
	case <-ctx.Done():
		return result{err: errs.ErrSilent}
	}
	if late.sender == nil {
		rdb, err := s.rdb, error(nil)
		if s.config.Reopen != nil {
			rdb, err = s.config.Reopen()
		}
		if err != nil {
			<-late.turn
			return result{err: err}
		}
		late.sender = New(rdb, s.config)
		late.sender.inherit(s)
	}
	sender := late.sender
	late.users++
	<-late.turn

	done := make(chan result, 1)
	sender.Submit(&Call{Request: c.Request, Done: func(reply Reply, err error) { done <- result{reply: reply, err: err} }})
	r := <-done

	late.turn <- struct{}{}
	if late.users--; late.users == 0 {
		late.sender = nil
		go func() {
			if sender.Close()(); s.config.Reopen != nil {
				task.Close(sender.rdb)
			}
		}()
	}
	<-late.turn
	return r
}
