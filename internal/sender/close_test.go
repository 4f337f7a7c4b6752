package sender

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/internal/errs"
)

func TestCallEndsAtItsLimitButARenewalDoesNot(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(t *testing.T, f *fixture) {
		f.connect()
		f.change(func(c *conditions) { c.dialsFail = true })
		lease := f.submit(renewal("k", time.Minute))
		x := f.sentOne()
		c := f.submit(read("k"))
		f.sleep(Limit - ms)
		c.hasNoResult()
		f.sleep(sweepEvery)
		require.True(t, c.failedWith(errs.ErrSilent).MaybeRan)

		f.sleep(30 * time.Second)
		x.answer(integer(1))
		lease.succeeded()
	})
}

func TestCancelledQueuedCallIsNeverSent(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(t *testing.T, f *fixture) {
		inFlight := f.fill()
		c := f.submit(read("k"))
		reply, cancelled := f.sender.Cancel(c.Call, true)
		require.True(t, cancelled)
		require.False(t, reply.MaybeRan)
		inFlight[0].answer(integer(0))
		require.Empty(t, f.sent())
		f.sleep(2 * Limit)
		c.hasNoResult()
	})
}

func TestCancelledCallInFlightMayHaveRun(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(t *testing.T, f *fixture) {
		c := f.submit(read("k"))
		x := f.sentOne()
		_, cancelled := f.sender.Cancel(c.Call, true)
		require.False(t, cancelled, "it has been sent")
		reply, cancelled := f.sender.Cancel(c.Call, false)
		require.True(t, cancelled)
		require.True(t, reply.MaybeRan)
		x.answer(integer(1))
		c.hasNoResult()
		_, cancelled = f.sender.Cancel(c.Call, false)
		require.False(t, cancelled, "it has ended")
	})
}

func TestCloseFailsCallsButWaitsForAReleaseInFlight(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(t *testing.T, f *fixture) {
		unlock := f.submit(release("k"))
		x := f.sentOne()
		c := f.submit(read("k"))
		f.sentOne()
		wait := f.sender.Close()
		require.True(t, c.failedWith(errs.ErrClosed).MaybeRan)
		f.sendsNothingFor(500 * ms)
		require.False(t, x.via.isGone())

		x.answer(integer(1))
		require.False(t, unlock.succeeded().MaybeRan)
		wait()
		require.True(t, x.via.isGone())
	})
}

func TestOnlyReleasesAreSentAfterClose(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(t *testing.T, f *fixture) {
		wait := f.sender.Close()
		wait()
		require.False(t, f.submit(read("k")).failedWith(errs.ErrClosed).MaybeRan)

		first := f.submit(release("first"))
		second := f.submit(release("second"))
		sent := f.sent()
		require.Len(t, sent, 2)
		require.Len(t, f.dialled(), 1, "they share a stand-in")
		sent[0].answer(integer(1))
		first.succeeded()
		require.False(t, sent[1].via.isGone())
		sent[1].answer(integer(1))
		second.succeeded()
		f.sleep(sweepEvery)
		require.True(t, sent[1].via.isGone())
	})
}

func TestLateReleaseRemembersThatAnEarlierAttemptMayHaveRun(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(t *testing.T, f *fixture) {
		c := f.submit(release("k"))
		f.sentOne().answer(lostReply())
		f.sender.Close()
		f.sentOne().answer(integer(1))
		require.True(t, c.succeeded().MaybeRan)
	})
}

func TestLateReleaseFailsIfNoClientCanBeOpened(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(_ *testing.T, f *fixture) {
		f.sender.late.open = func() (standIn, error) { return standIn{}, errRefused }
		f.sender.Close()
		f.submit(release("k")).failedWith(errRefused)
		f.submit(release("k")).failedWith(errRefused)
	})
}
