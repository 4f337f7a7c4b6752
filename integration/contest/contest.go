// Package contest pits rcoord's locks against other people's on one key: each side's workers
// increment one counter under the lock, as fast as they can.
package contest

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

const (
	// Length is how long workers go on asking for the lock.
	Length = 10 * time.Second
	// Workers is the number on each side.
	Workers = 4

	minShare = 0.15
	// overtime is for the holds that are being waited for at the end. It is less than a
	// lease, so a lock that was never released fails the contest.
	overtime = 15 * time.Second
)

// Worker increments the counter under the lock for [Length], and returns how often it did.
type Worker func(ctx context.Context, counter string) (holds int64, err error)

// Locker runs fn under a lock, as rlock.Mutex.Do does.
type Locker func(ctx context.Context, fn func(context.Context) error) error

// Under returns the Worker that uses lock. It reads and writes in two steps, so that only
// the lock keeps the count exact.
func Under(lock Locker, rdb rueidis.Client) Worker {
	return func(ctx context.Context, counter string) (holds int64, err error) {
		increment := func(ctx context.Context) error {
			n, err := rdb.Do(ctx, rdb.B().Get().Key(counter).Build()).AsInt64()
			if err != nil {
				return err
			}
			return rdb.Do(ctx, rdb.B().Set().Key(counter).Value(strconv.FormatInt(n+1, 10)).Build()).Error()
		}
		for end := time.Now().Add(Length); err == nil && time.Now().Before(end); holds++ {
			err = lock(ctx, increment)
		}
		return holds, err
	}
}

// Side makes the workers of one side, numbered from 0.
type Side func(i int) Worker

// Run fails the test if a worker fails, an increment is lost, or a side gets under 15% of the holds.
func Run(t *testing.T, rdb rueidis.Client, counter string, ours, theirs Side) {
	t.Helper()
	var workers []Worker
	for i := range Workers {
		workers = append(workers, ours(i), theirs(i))
	}
	require.NoError(t, rdb.Do(t.Context(), rdb.B().Set().Key(counter).Value("0").Build()).Error())

	limit, cancel := context.WithTimeout(t.Context(), Length+overtime)
	defer cancel()
	group, ctx := errgroup.WithContext(limit)
	holds := make([]int64, len(workers))
	for i, work := range workers {
		group.Go(func() (err error) {
			holds[i], err = work(ctx, counter)
			return err
		})
	}
	require.NoError(t, group.Wait())

	var sides [2]int64
	for i, n := range holds {
		sides[i%2] += n
	}
	total := sides[0] + sides[1]
	share := float64(sides[0]) / float64(total)
	t.Logf("%d holds: ours %.0f%%, theirs %.0f%%", total, 100*share, 100*(1-share))

	count, err := rdb.Do(t.Context(), rdb.B().Getdel().Key(counter).Build()).AsInt64()
	require.NoError(t, err)
	require.Equal(t, total, count, "the counter against the number of holds")
	require.GreaterOrEqual(t, share, minShare, "our share")
	require.GreaterOrEqual(t, 1-share, minShare, "their share")
}

// Together runs subtests all at once, which t.Parallel would do only with a core for each.
func Together(t *testing.T, subtests map[string]func(*testing.T)) {
	var wg sync.WaitGroup
	for name, subtest := range subtests {
		wg.Go(func() { t.Run(name, subtest) })
	}
	wg.Wait()
}
