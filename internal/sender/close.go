package sender

import (
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
)

// Close fails every call with ErrClosed, except for releases and other Cleanup calls. It returns a
// function that waits until the connections are closed and the goroutines have ended.
// Cancel the renewals first: Close does not end them.
func (s *Sender) Close() (wait func()) {
	var failed []result
	s.mu.Lock()
	s.closed = true
	for _, w := range s.watches {
		w.stop()
	}
	for _, c := range slices.Collect(s.deadlines.All()) {
		switch {
		case !c.Cleanup:
			r := giveUp(c)
			r.err = errs.ErrClosed
			failed = append(failed, r)
		case c.unanswered == 0:
			s.dispatch(c, time.Now()) // The Sender is closed, so this passes the call to the stand-in.
		default:
			// A release in flight keeps its connection. A second attempt would find the hold gone, and
			// could not tell whether it had lasted until the first.
		}
	}
	s.finishIfDrained()
	s.mu.Unlock()
	deliver(failed)
	return func() {
		<-s.finished
		s.tasks.Stop()
	}
}

// finishIfDrained closes the lanes of a closed Sender, once its last release has ended.
func (s *Sender) finishIfDrained() {
	if !s.closed || s.isFinished() || s.deadlines.Len() > 0 {
		return
	}
	for _, l := range s.lanes {
		l.close()
	}
	s.lanes = nil
	stopTimer(s.sweepTimer)
	close(s.finished)
}

func (s *Sender) isFinished() bool { return s.lanes == nil }

func stopTimer(timer *time.Timer) {
	if timer != nil {
		timer.Stop()
	}
}
