package sender

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/store"
)

// An acquire goes on waiting if its call ends as Migrating, and fails if it ends in an outage.
func TestMoveThatEndsOnTheLastTryIsNoOutage(t *testing.T) {
	for last, migrating := range map[string]bool{"MOVED 1 node:1": true, "CLUSTERDOWN The cluster is down": false} {
		var began time.Time
		c := &Call{Request: store.Request{Script: &store.Script{}}}
		c.Begin(began)
		for now, again := began, true; again; {
			f := rediserr.ClassifyReply(errors.New("TRYAGAIN Multiple keys request during rehashing of slot"))
			if now.Sub(began) >= Patience {
				f = rediserr.ClassifyReply(errors.New(last))
			}
			c.Attempt(now)
			c.Failed(f)
			var pause time.Duration
			pause, again = c.Retry(now, f)
			now = now.Add(pause)
		}
		reply, err := c.GiveUp()
		require.ErrorContains(t, err, last)
		require.Equal(t, migrating, reply.Migrating, last)
	}
}
