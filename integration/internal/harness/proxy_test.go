package harness

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/proxy"
)

func TestFailedReplyHidesACommandThatRan(t *testing.T) {
	t.Parallel()
	env := New(t)
	link, key := env.Proxy(), env.Lasting("n")
	rdb := env.NewRedis(Through(link))
	link.Once(proxy.FailReply, proxy.Named("INCR"))
	require.ErrorContains(t, rdb.Do(t.Context(), rdb.B().Incr().Key(key).Build()).Error(), "Connection timed out")
	n, err := rdb.Do(t.Context(), rdb.B().Incr().Key(key).Build()).AsInt64()
	require.NoError(t, err)
	require.EqualValues(t, 2, n)
}
