package realredis_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
)

func TestKilledHolderIsSucceededWhenItsLeaseEnds(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		holder := f.Worker(holdJob.Name, f.p.Name, f.name)
		holder.Expect("held")
		pending := f.queue(f.rival(f.client()))
		require.Empty(t, pending)
		holder.Kill()
		end := time.Now().Add(f.ttl())

		next := f.inWithin(short+slack, pending)
		require.Greater(t, next.at.Sub(end), -10*time.Millisecond, "in before the lease had ended")
		f.unlock(next.hold)
	})
}

// Package virtualtime asserts how soon.
func TestNextWaiterIsInWhenAFixedLeaseEnds(t *testing.T) {
	each(t, withHandle, func(_ *testing.T, f *fixture) {
		a, b := f.client(), f.client()
		f.lock(f.gate(a, fixed(brief)))
		f.unlock(f.lock(f.rival(b)))
	})
}

func TestKilledReaderDoesNotOutliveItsOwnLease(t *testing.T) {
	t.Parallel()
	f := newFixture(t).on(primitives.Reader, "x")
	first := f.Worker(holdJob.Name, primitives.Reader.Name, f.name)
	first.Expect("held")
	second := f.lock(f.gate(f.client())) // Its long lease keeps the key.
	pending := f.queue(f.rival(f.client()))
	first.Kill()

	harness.Never(t, 3*short, "the writer is in", pending)
	f.unlock(second)
	f.unlock(f.in(pending).hold)
}
