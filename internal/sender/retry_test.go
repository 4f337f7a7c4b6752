package sender

import (
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/store"
)

func TestLostReplyIsRetriedAndMayHaveRun(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(t *testing.T, f *fixture) {
		began := time.Now()
		c := f.submit(read("k"))
		f.sentOne().answer(lostReply())
		f.sentWithin(ms).answer(integer(7))
		reply := c.succeeded()
		require.EqualValues(t, 7, reply.Int)
		require.True(t, reply.MaybeRan)
		require.Equal(t, began, reply.Sent)
	})
}

func TestBusyServerIsRetriedUntilPatienceEnds(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(t *testing.T, f *fixture) {
		began := time.Now()
		c := f.submit(read("k"))
		for len(c.results) == 0 {
			f.sentWithin(100 * ms).answer(errorReply("LOADING the dataset"))
		}
		require.False(t, c.failedWith(errs.ErrUnavailable).MaybeRan)
		require.WithinRange(t, time.Now(), began.Add(Patience), began.Add(Patience+100*ms))
		require.Len(t, f.dialled(), 1, "nothing is wrong with the connection")
	})
}

func TestRefusalIsNotRetried(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(t *testing.T, f *fixture) {
		c := f.submit(read("k"))
		f.sentOne().answer(errorReply("WRONGTYPE wrong kind of value"))
		reply, err := c.result()
		require.ErrorContains(t, err, "WRONGTYPE")
		require.NotErrorIs(t, err, errs.ErrUnavailable)
		require.False(t, reply.MaybeRan)
	})
}

func TestUnrepeatableCallIsNotSentAgainIfItMayHaveRun(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(t *testing.T, f *fixture) {
		c := f.submit(publish())
		f.sentWithin(10 * ms).answer(lostReply())
		require.True(t, c.failedWith(errs.ErrUnavailable).MaybeRan)
		f.sendsNothingFor(Limit)
	})
}

func TestFailedRenewalIsLeftToItsOwner(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(_ *testing.T, f *fixture) {
		c := f.submit(renewal("k", time.Minute))
		f.sentOne().answer(lostReply())
		c.failedWith(errs.ErrUnavailable)
	})
}

func TestWrongPasswordIsTemporaryOnlyOnceItHasWorked(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(t *testing.T, f *fixture) {
		wrongPassword := errorReply("WRONGPASS invalid username-password pair")
		c := f.submit(read("k"))
		f.sentOne().answer(wrongPassword)
		_, err := c.result()
		require.ErrorContains(t, err, "WRONGPASS")
		require.NotErrorIs(t, err, errs.ErrUnavailable)

		f.sleep(time.Second)
		f.connect()
		c = f.submit(read("k"))
		f.sentOne().answer(wrongPassword)
		c.failedWith(errs.ErrUnavailable)
	})
}

func TestScriptBodyIsSentTheFirstTimeAndAfterNoscript(t *testing.T) {
	inBubble(t, Ack{}, conditions{}, func(t *testing.T, f *fixture) {
		f.submit(read("k"))
		x := f.sentOne()
		require.Equal(t, []string{"EVAL"}, x.verbs())
		x.answer(integer(1))

		c := f.submit(read("k"))
		x = f.sentOne()
		require.Equal(t, []string{"EVALSHA"}, x.verbs())
		x.answer(errorReply("NOSCRIPT No matching script"))
		x = f.sentOne()
		require.Equal(t, []string{"EVAL"}, x.verbs())
		x.answer(integer(1))
		require.False(t, c.succeeded().MaybeRan)
	})
}

func TestMovedIsFollowedAtOnceAndRefreshesTheMap(t *testing.T) {
	inBubble(t, Ack{}, conditions{mode: rueidis.ClientModeCluster, primary: "a:1"}, func(t *testing.T, f *fixture) {
		c := f.submit(read("k"))
		f.sentOne().answer(errorReply("MOVED 1 b:1"))
		x := f.sentOne()
		require.Equal(t, "b:1", x.via.addr)
		require.Equal(t, []string{"EVAL"}, x.verbs())
		x.answer(integer(1))
		require.Equal(t, store.Sharded, c.succeeded().Mode)
		require.Positive(t, f.refreshes())
	})
}

func TestAskIsFollowedForOneRequest(t *testing.T) {
	inBubble(t, Ack{}, conditions{mode: rueidis.ClientModeCluster, primary: "a:1"}, func(t *testing.T, f *fixture) {
		c := f.submit(read("k"))
		f.sentOne().answer(errorReply("ASK 1 b:1"))
		x := f.sentOne()
		require.Equal(t, "b:1", x.via.addr)
		require.Equal(t, []string{"ASKING", "EVAL"}, x.verbs())
		x.answer(text("OK"), integer(7))
		require.EqualValues(t, 7, c.succeeded().Int)
		require.Zero(t, f.refreshes())

		f.submit(read("k"))
		require.Equal(t, "a:1", f.sentOne().via.addr)
	})
}
