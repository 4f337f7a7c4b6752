//go:build interop

package redisson

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rcountdown"
)

func latchChannel(name string) string { return "redisson_countdownlatch__channel__{" + name + "}" }

// countDownTogether takes a latch of 2 to zero, with a waiter of each side on it.
func (p pair) countDownTogether(name string, first, last func()) {
	latch := rcountdown.New(p.client, name)
	javaIn := p.javaWaits(latchChannel(name), "RCountDownLatch.await", name)
	goIn := p.goWaits(latch.Wait)
	first()
	harness.Never(p.t, settle, "Java's waiter is through at 1", javaIn)
	require.Empty(p.t, goIn, "Go's waiter is through at 1")
	require.EqualValues(p.t, 1, result(latch.Count(p.t.Context()))(p.t))
	p.java.jvm.thread(p.t).expect("1", "RCountDownLatch.getCount", name)
	last()
	p.javaGetsIn(javaIn)
	p.goGetsIn(goIn)
}

// eitherCountsLast arms one name twice, so the second round also shows that it can be reused.
func (p pair) eitherCountsLast(name string, arm func()) {
	other := p.java.jvm.thread(p.t)
	byJava := func() { other.call("RCountDownLatch.countDown", name) }
	byGo := func() { require.NoError(p.t, rcountdown.New(p.client, name).CountDown(p.t.Context())) }
	arm()
	p.countDownTogether(name, byJava, byGo)
	arm()
	p.countDownTogether(name, byGo, byJava)
}

func latchSetByGo(t *testing.T, p pair) {
	name := p.Name("latch")
	p.eitherCountsLast(name, func() {
		require.True(t, result(rcountdown.New(p.client, name).TrySetCount(t.Context(), 2))(t))
		p.java.expect("false", "RCountDownLatch.trySetCount", name, "9")
	})

	// The handle that set the count was not listening when Java took it to zero.
	latch := rcountdown.New(p.client, name, rcountdown.WithRedisson())
	require.True(t, result(latch.TrySetCount(t.Context(), 1))(t))
	p.java.call("RCountDownLatch.countDown", name)
	require.NoError(t, latch.Wait(t.Context()))
}

func latchSetByJava(t *testing.T, p pair) {
	name := p.Name("latch")
	p.eitherCountsLast(name, func() {
		p.java.expect("true", "RCountDownLatch.trySetCount", name, "2")
		require.False(t, result(rcountdown.New(p.client, name).TrySetCount(t.Context(), 9))(t))
	})
}

func latchEndsEarly(t *testing.T, p pair) {
	name := p.Name("latch")
	latch := rcountdown.New(p.client, name)
	require.True(t, result(latch.TrySetCount(t.Context(), 2))(t))
	require.NoError(t, latch.Abort(t.Context(), "a reason in words"))
	p.java.expect("false", "RCountDownLatch.awaitFor", name, "300")
	require.True(t, result(latch.Delete(t.Context()))(t))
	p.java.call("RCountDownLatch.await", name)

	// Java hears every way of ending a count, and its log must stay clean.
	name = p.Name("heard")
	latch = rcountdown.New(p.client, name)
	require.True(t, result(latch.TrySetCount(t.Context(), 1))(t))
	in := p.javaWaits(latchChannel(name), "RCountDownLatch.await", name)
	require.NoError(t, latch.Abort(t.Context(), "a reason in words"))
	require.True(t, result(latch.Delete(t.Context()))(t))
	require.True(t, result(latch.TrySetCount(t.Context(), 1))(t))
	harness.Never(t, settle, "Java's waiter is through", in)
	require.NoError(t, latch.Done(t.Context(), "a participant"))
	p.javaGetsIn(in)

	p.java.expect("true", "RCountDownLatch.trySetCount", name, "2")
	goIn := p.goWaits(latch.Wait)
	p.java.expect("true", "RCountDownLatch.delete", name)
	require.ErrorIs(t, harness.Await(t, "Go's waiter is told", goIn), rcountdown.ErrAborted)
}
