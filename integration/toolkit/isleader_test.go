package toolkit_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
)

func TestIsLeaderFollowsTheOffice(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("office")
	first, second := rleader.New(l.Client(), name, rlock.WithLabel("first")), rleader.New(l.Client(), name)
	require.False(t, first.IsLeader())
	campaign := func(e *rleader.Election) (resign func()) {
		stop := make(chan struct{})
		ended := harness.Go(func() error { return e.Run(l.ctx, func(context.Context) error { <-stop; return nil }) })
		return func() {
			close(stop)
			require.NoError(t, harness.Await(t, "Run returns", ended))
		}
	}
	resignFirst := campaign(first)
	harness.Eventually(t, "the first leads", first.IsLeader)
	resignSecond := campaign(second)
	l.awaitTickets(name, "lock", 1)
	require.False(t, second.IsLeader())
	require.Equal(t, "first", must(second.Leader(l.ctx))(t).Label)

	resignFirst()
	require.False(t, first.IsLeader())
	harness.Eventually(t, "the second leads", second.IsLeader)
	resignSecond()
	require.False(t, second.IsLeader())
}
