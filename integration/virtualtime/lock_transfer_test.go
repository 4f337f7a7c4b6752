package virtualtime_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rlock"
)

func TestShutdownWaitsForATransferThatIsOnItsWay(t *testing.T) {
	bubbles(t, ownerships, func(w *world, o ownership) {
		c := w.clientThat(o)
		held, h, err := rlock.New(c.Client, name).Lock(w.ctx)
		require.NoError(w, err)
		stopping := w.shutDown(c)
		<-held.Done()
		w.server.Stall(2 * time.Second)
		token, err := h.Transfer(w.ctx, time.Hour)
		require.NoError(w, err)
		require.NoError(w, w.returns(closing, stopping))
		require.NoError(w, w.resume(w.client(), token))
	})
}

func TestFailedTransferFreesTheLockAfterItsMinimumHold(t *testing.T) {
	const minimum = time.Minute
	bubbles(t, []string{"unsent", "unanswered", "past its maximum"}, func(w *world, how string) {
		c, opts := w.client(), []rlock.Option{rlock.WithFixedTTL(time.Hour), rlock.WithMinHold(minimum)}
		if how == "past its maximum" {
			opts = append(opts, rlock.WithMaxHold(time.Second))
		}
		held, h, err := rlock.New(c.Client, name, opts...).Lock(w.ctx)
		require.NoError(w, err)
		end := time.Now().Add(minimum)
		rival := w.queue(primitives.Lock, w.client())
		switch how {
		case "unsent":
			c.Cut()
		case "unanswered":
			trap := c.Trap(virtual.MuteReply, virtual.Script(name))
			go func() {
				<-trap.Sprung()
				time.Sleep(promptly)
				c.Cut()
			}()
		default:
			<-held.Done()
		}
		require.Error(w, errorOf(h.Transfer(w.ctx, time.Hour)))
		c.Heal()
		w.notFor(time.Until(end), "the rival is in", rival.done)
		w.in(100*ms, rival)
	})
}

// The token is made good in the background, which a client that stops may not live to do.
func TestResumeThatTookTheLockAndFailedReportsAnUnknownOutcome(t *testing.T) {
	bubbles(t, []string{"Shutdown", "a lease shorter than the round trip"}, func(w *world, why string) {
		token := w.transferred()
		c := w.client()
		m := rlock.New(c.Client, name)
		require.NoError(w, rlock.New(c.Client, "warm-up").Do(w.ctx, nothing))
		if why != "Shutdown" {
			m = rlock.New(c.Client, name, rlock.WithFixedTTL(500*ms))
		}
		c.SetLatency(400*ms, 400*ms)
		resuming := start(func() error {
			_, _, err := m.Resume(w.ctx, token)
			return err
		})
		if time.Sleep(time.Second); why == "Shutdown" { // The look is answered, and the rename is on its way.
			w.shutDown(c)
		}
		require.Error(w, w.returns(time.Second, resuming))
		require.ErrorIs(w, w.resume(w.client(), token), rcoord.ErrNotHeld)
		require.ErrorIs(w, resuming.err, rcoord.ErrUnknownOutcome)
	})
}

// transferred returns the token of a lock that another client has taken and transferred for an hour.
func (w *world) transferred() string {
	w.Helper()
	_, h := w.holdOf(rlock.New(w.client().Client, name).Lock)
	token, err := h.Transfer(w.ctx, time.Hour)
	require.NoError(w, err)
	return token
}

// resume takes a transferred lock and unlocks it.
func (w *world) resume(c *client, token string) error {
	_, h, err := rlock.New(c.Client, name).Resume(w.ctx, token)
	if err != nil {
		return err
	}
	return h.Unlock(w.ctx)
}

func TestResumeThatShutdownFailsAfterItsGrantMakesTheTokenGood(t *testing.T) {
	bubble(t, func(w *world) {
		token := w.transferred()
		rival, c := w.queue(primitives.Lock, w.client()), w.client()
		_, _, err := rlock.New(c.Client, name).Resume(w.shutDownOnceGranted(c, func() bool { return w.left(name) <= lease }), token)
		require.ErrorIs(w, err, rcoord.ErrClosed)
		w.notFor(2*lease, "the rival is in", rival.done)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
		require.NoError(w, w.resume(w.client(), token))
	})
}

// ErrNotHeld alone would say that somebody else has had the token.
func TestResumeThatSpentTheTokenUnheardReportsAnUnknownOutcome(t *testing.T) {
	bubble(t, func(w *world) {
		token := w.transferred()
		c := w.client()
		trap := c.Trap(virtual.MuteReply, renaming)
		_, _, err := rlock.New(c.Client, name, rlock.WithWatchdogTTL(500*ms)).Resume(w.ctx, token)
		<-trap.Sprung()
		require.Error(w, err)
		require.ErrorIs(w, w.resume(w.client(), token), rcoord.ErrNotHeld)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

// A token that is spent can become good again, when the Resume that took it fails.
func TestLateCopyOfARefusedResumeLeavesTheTokenGood(t *testing.T) {
	bubble(t, func(w *world) {
		token := w.transferred()

		slow, hasty := w.client(), w.client()
		late := slow.Trap(virtual.HoldRequest, renaming)
		refused := start(func() error { return w.resume(slow, token) })
		<-late.Sprung()

		taken := hasty.Trap(virtual.MuteReply, renaming)
		ctx, cancel := context.WithCancel(w.ctx)
		defer cancel()
		cancelled := start(func() error {
			_, _, err := rlock.New(hasty.Client, name).Resume(ctx, token)
			return err
		})
		<-taken.Sprung()
		time.Sleep(promptly)
		hasty.BlackHole()
		require.ErrorIs(w, w.returns(4*time.Second, refused), rcoord.ErrNotHeld)
		cancel()
		hasty.Heal()
		require.Error(w, w.returns(4*time.Second, cancelled))
		time.Sleep(10 * time.Second)
		require.Greater(w, w.left(name), lease, "the lock is the token's again")

		late.Deliver()
		time.Sleep(10 * time.Second)
		require.NoError(w, w.resume(w.client(), token))
	})
}

func renaming(args []string) bool {
	return virtual.Script(name)(args) && slices.Contains(args, "rename")
}

// The lock is freed in the background, which a client that stops may not live to do. No lease
// would undo it, and nobody has the token.
func TestFailedTransferIsGoneWithinALeaseOrSaysSo(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		_, h, err := rlock.New(c.Client, name).Lock(w.ctx)
		require.NoError(w, err)
		trap := c.Trap(virtual.MuteReply, renaming)
		go func() {
			<-trap.Sprung()
			time.Sleep(promptly)
			c.Cut()
		}()
		_, err = h.Transfer(w.ctx, time.Hour)
		require.ErrorIs(w, err, rcoord.ErrUnavailable)
		_ = c.Close()
		c.Heal()
		if time.Sleep(2 * lease); w.left(name) > 0 {
			require.ErrorIs(w, err, rcoord.ErrUnknownOutcome, "the lock is taken for another %v", w.left(name))
		}
	})
}

func TestTimestampLockThatResumesAPlainTokenGivesAKnownError(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		_, h := w.holdOf(rlock.NewSetNX(c.Client, name).Lock)
		token, err := h.Transfer(w.ctx, time.Minute)
		require.NoError(w, err)
		_, _, err = rlock.NewSetNX(c.Client, name, rlock.WithTimestampValue()).Resume(w.ctx, token)
		require.True(w, errors.Is(err, rcoord.ErrNotHeld) || errors.Is(err, rcoord.ErrInvalid), "%v", err)
	})
}

func TestTransferThatFailsBeforeALongOutageFreesTheLockAfterIt(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		_, h, err := rlock.New(c.Client, name).Lock(w.ctx)
		require.NoError(w, err)
		c.SetLatency(ms, 500*ms)
		transferring := start(func() error { return errorOf(h.Transfer(w.ctx, 24*time.Hour)) })
		w.notFor(settled, "the call returns", transferring.done)
		c.Cut()
		require.Error(w, w.returns(4*time.Second, transferring))
		time.Sleep(11 * time.Minute)
		c.SetLatency(ms, ms)
		c.Heal()
		time.Sleep(time.Minute)
		require.Zero(w, w.left(name), transferring.err)
	})
}
