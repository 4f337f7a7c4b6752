//go:build !release

package mixed

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

func init() {
	newer["labelled transfer"] = (*play).labelledTransfer
	newer["wanted and downgraded"] = (*play).wantedAndDowngraded
}

func (p *play) labelledTransfer() {
	ctx, c := p.t.Context(), p.Client()
	for _, kind := range mutexes {
		q := request{Kind: kind, Name: p.name}
		opts := []rlock.Option{rlock.WithLabel("export: 9")}
		if kind == "stamped" {
			opts = append(opts, rlock.WithTimestampValue())
		}
		m := map[string]func(*rcoord.Client, string, ...rlock.Option) *rlock.Mutex{
			"mutex": rlock.New, "fair": rlock.NewFair, "setnx": rlock.NewSetNX, "stamped": rlock.NewSetNX,
		}[kind](c, p.name, opts...)
		_, h, err := m.Lock(ctx)
		require.NoError(p.t, err)
		q.Op = "status"
		require.Equal(p.t, "export: 9", p.a.do(q).Status.Label)
		token, err := h.Transfer(ctx, time.Minute)
		require.NoError(p.t, err)
		require.False(p.t, p.a.do(q).Status.Foreign)
		p.a.fails(rcoord.ErrNotAcquired, try(kind, 0))

		resumed := p.a.do(request{Op: "resume", Kind: kind, Text: token})
		_, h, err = m.Resume(ctx, p.a.do(request{Op: "transfer", Of: resumed.ID}).Text)
		require.NoError(p.t, err)
		require.Equal(p.t, "export: 9", p.a.do(q).Status.Label)
		require.NoError(p.t, h.Unlock(ctx))
	}
}

func (p *play) wantedAndDowngraded() {
	ctx, rw := p.t.Context(), rlock.NewRW(p.Client(), p.name)
	for _, kind := range []string{"writer", "setnx"} {
		_, write, err := rw.Lock(ctx)
		require.NoError(p.t, err)
		reader := p.queue(p.a, acquire("reader", 0))
		harness.Await(p.t, "the write is wanted", write.Wanted())
		_, read, err := write.Downgrade(ctx)
		require.NoError(p.t, err)
		p.a.release(p.a.await(reader))

		writer := p.queue(p.a, acquire(kind, 0))
		harness.Await(p.t, "the read is wanted", read.Wanted())
		require.Equal(p.t, 1, p.a.do(request{Op: "status"}).Status.Readers)
		require.NoError(p.t, read.Unlock(ctx))
		p.a.release(p.a.await(writer))
	}
}
