//go:build !release

package mixed

import (
	"context"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/rlock"
)

func init() { newer["fence expiry"] = (*play).fenceExpiry }

// The release keeps its fence counters for ever, and may share them with Java.
func (p *play) fenceExpiry() {
	m, counter := rlock.New(p.Client(), p.name), "redisson_lock_token:{"+p.name+"}"
	var tokens []int64
	draw := func() {
		require.NoError(p.t, m.Do(p.t.Context(), func(held context.Context) error {
			token, err := m.Fence(held)
			tokens = append(tokens, token)
			return err
		}))
	}
	draw()
	require.Positive(p.t, p.Int("PTTL", counter))
	got := p.a.do(acquire("mutex", 0))
	tokens = append(tokens, p.a.fence(got))
	p.a.release(got)
	draw()
	require.EqualValues(p.t, -1, p.Int("PTTL", counter))
	require.IsIncreasing(p.t, tokens)
}
