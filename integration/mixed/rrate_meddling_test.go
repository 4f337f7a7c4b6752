//go:build !release

package mixed

import (
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/rrate"
)

func init() { newer["limiters are left alone"] = (*play).limitersAreLeftAlone }

func (p *play) limitersAreLeftAlone() {
	c := p.Client()
	for _, l := range []*rrate.Limiter{rrate.New(c, p.name, 2, day), rrate.NewWindow(c, p.name, 2, day)} {
		for _, want := range []bool{true, true, false} {
			r, err := l.Allow(p.t.Context(), 1)
			require.NoError(p.t, err)
			require.Equal(p.t, want, r.Allowed)
			p.meddle()
		}
		require.NoError(p.t, l.Reset(p.t.Context()))
	}
}
