package sender

import (
	"context"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/task"
)

// lateReleases sends the releases that come after Close. A hold outlives its client, because code may
// still be running under it, so its release must still work. Such releases share a stand-in Sender, which
// is closed whenever none is in progress.
type lateReleases struct {
	open func() (standIn, error)

	// lock guards the fields below, and is held while open connects. It is a channel, so that waiting
	// for it can time out.
	lock    chan struct{}
	standIn standIn // valid while users > 0
	users   int
}

// standIn is a Sender that works in place of a closed one.
type standIn struct {
	sender      *Sender
	closeClient func() // closes the rueidis client, if it was opened for this Sender
}

func openStandIn(rdb rueidis.Client, config Config) (standIn, error) {
	if config.Reopen == nil {
		return standIn{sender: New(rdb, config), closeClient: func() {}}, nil
	}
	reopened, err := config.Reopen()
	if err != nil {
		return standIn{}, err
	}
	return standIn{sender: New(reopened, config), closeClient: func() { task.CloseRedisClient(reopened) }}, nil
}

func (in standIn) close() {
	wait := in.sender.Close()
	wait()
	in.closeClient()
}

// finishAfterClose calls Done for a call that a closed Sender will not send itself.
func (s *Sender) finishAfterClose(c *Call) {
	earlier, _ := c.GiveUp()
	if !c.Cleanup {
		c.Done(earlier, errs.ErrClosed)
		return
	}
	ctx, cancel := context.WithDeadline(context.Background(), c.began.Add(Limit))
	defer cancel()
	r, inTime := task.Await(ctx, func() result { return s.sendLate(ctx, c) })
	if !inTime {
		r = result{reply: Reply{MaybeRan: true}, err: errs.ErrSilent}
	}
	if earlier.MaybeRan {
		r.reply.MaybeRan = true
	}
	c.Done(r.reply, r.err)
}

// sendLate sends a call's request through the stand-in, and waits for the result.
func (s *Sender) sendLate(ctx context.Context, c *Call) result {
	sender, err := s.late.acquire(ctx, s)
	if err != nil {
		return result{err: err}
	}
	defer s.late.release()
	done := make(chan result, 1)
	sender.Submit(&Call{
		Request: c.Request,
		Done:    func(reply Reply, err error) { done <- result{reply: reply, err: err} },
	})
	return <-done
}

// acquire returns the stand-in for a closed Sender. Unless it fails, call release afterwards.
func (late *lateReleases) acquire(ctx context.Context, closed *Sender) (*Sender, error) {
	select {
	case late.lock <- struct{}{}:
	case <-ctx.Done():
		return nil, errs.ErrSilent
	}
	defer func() { <-late.lock }()
	if late.users == 0 {
		opened, err := late.open()
		if err != nil {
			return nil, err
		}
		opened.sender.inheritWatches(closed)
		late.standIn = opened
	}
	late.users++
	return late.standIn.sender, nil
}

func (late *lateReleases) release() {
	late.lock <- struct{}{}
	defer func() { <-late.lock }()
	late.users--
	if late.users == 0 {
		go late.standIn.close()
		late.standIn = standIn{}
	}
}
