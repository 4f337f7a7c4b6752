package virtual_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/virtual"
)

func connected(t *testing.T, test func(*testing.T, *virtual.Server, *virtual.Link, rueidis.Client)) {
	synctest.Test(t, func(t *testing.T) {
		server := virtual.NewServer()
		defer server.Close()
		link := server.NewLink()
		option := link.Option()
		option.PipelineMultiplex, option.AlwaysPipelining = -1, true
		rdb, err := rueidis.NewClient(option)
		require.NoError(t, err)
		defer rdb.Close()
		test(t, server, link, rdb)
	})
}

func TestLatencyStallsAndBlackHolesDelayAReplyExactly(t *testing.T) {
	connected(t, func(t *testing.T, server *virtual.Server, link *virtual.Link, rdb rueidis.Client) {
		took := func() time.Duration {
			began := time.Now()
			require.NoError(t, rdb.Do(t.Context(), rdb.B().Incr().Key("n").Build()).Error())
			return time.Since(began)
		}
		require.Equal(t, 2*virtual.Latency, took())
		server.Stall(time.Second)
		require.Equal(t, time.Second+virtual.Latency, took())
		link.BlackHole()
		time.AfterFunc(3*time.Second, link.Heal)
		require.Equal(t, 3*time.Second+virtual.Latency, took())
		link.SetLatency(10*time.Millisecond, 20*time.Millisecond)
		require.Equal(t, 30*time.Millisecond, took())
		require.Equal(t, "4", server.Do("GET", "n").Text)
	})
}

func TestTrapsRunTheRequestOrKeepIt(t *testing.T) {
	for fault, ran := range map[virtual.Fault]int64{
		virtual.DropReply: 1, virtual.MuteReply: 1, virtual.HoldRequest: 0, virtual.HoldRequestAndBreak: 0,
	} {
		connected(t, func(t *testing.T, _ *virtual.Server, link *virtual.Link, rdb rueidis.Client) {
			trap := link.Trap(fault, virtual.Script("n"))
			began := time.Now()
			require.Error(t, rueidis.NewLuaScript("return redis.call('INCR', KEYS[1])").Exec(t.Context(), rdb, []string{"n"}, nil).Error())
			require.Equal(t, fault == virtual.MuteReply || fault == virtual.HoldRequest, time.Since(began) > time.Second)
			require.Equal(t, ran+1, trap.Deliver().Int)
		})
	}
}

func TestTrackingReportsChangesAndExpiry(t *testing.T) {
	connected(t, func(t *testing.T, server *virtual.Server, _ *virtual.Link, rdb rueidis.Client) {
		conn, release := rdb.Dedicate()
		defer release()
		heard := make(chan time.Time, 9)
		conn.SetOnInvalidations(func([]rueidis.RedisMessage) { heard <- time.Now() })
		track := func() {
			conn.DoMulti(t.Context(), conn.B().ClientCaching().Yes().Build(), conn.B().Get().Key("k").Build(), conn.B().Get().Key("other").Build())
		}
		track()
		began := time.Now()
		server.Do("SET", "other", "v")
		server.Do("SET", "k", "v")
		server.Do("SET", "k", "v", "PX", "250")
		require.Equal(t, virtual.Latency, (<-heard).Sub(began))
		track()
		require.WithinRange(t, <-heard, began.Add(250*time.Millisecond), began.Add(350*time.Millisecond))
	})
}

func TestWatchedKeyAbortsATransaction(t *testing.T) {
	connected(t, func(t *testing.T, server *virtual.Server, _ *virtual.Link, rdb rueidis.Client) {
		conn, release := rdb.Dedicate()
		defer release()
		for _, changed := range []string{"k", "other"} {
			require.NoError(t, conn.Do(t.Context(), conn.B().Watch().Key("k").Build()).Error())
			server.Do("SET", changed, "5")
			results := conn.DoMulti(t.Context(), conn.B().Multi().Build(), conn.B().Incr().Key("k").Build(), conn.B().Exec().Build())
			require.Equal(t, changed == "k", rueidis.IsRedisNil(results[2].Error()))
		}
		require.Equal(t, "6", server.Do("GET", "k").Text)
	})
}

func TestSubscriptionsOfEachKind(t *testing.T) {
	connected(t, func(t *testing.T, server *virtual.Server, _ *virtual.Link, rdb rueidis.Client) {
		conn, release := rdb.Dedicate()
		heard := make(chan rueidis.PubSubMessage, 9)
		conn.SetPubSubHooks(rueidis.PubSubHooks{OnMessage: func(m rueidis.PubSubMessage) { heard <- m }})
		for _, result := range conn.DoMulti(context.Background(), conn.B().Subscribe().Channel("a/b", "c").Build(),
			conn.B().Psubscribe().Pattern("a*").Build(), conn.B().Ssubscribe().Channel("a/b").Build()) {
			require.NoError(t, result.Error())
		}
		require.EqualValues(t, 2, server.Do("PUBLISH", "a/b", "plain").Int)
		require.EqualValues(t, 1, server.Do("SPUBLISH", "a/b", "sharded").Int)
		require.Equal(t, []rueidis.PubSubMessage{
			{Channel: "a/b", Message: "plain"}, {Pattern: "a*", Channel: "a/b", Message: "plain"}, {Channel: "a/b", Message: "sharded"},
		}, []rueidis.PubSubMessage{<-heard, <-heard, <-heard})
		release()
		require.Zero(t, server.Do("PUBLISH", "a/b", "plain").Int+server.Do("SPUBLISH", "a/b", "sharded").Int)
	})
}
