package frameworks

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
)

const tick = 20 * time.Millisecond

// schedule starts a replica's scheduler, with one job.
func schedule(t *testing.T, glue gocron.SchedulerOption, when gocron.JobDefinition, task func(), opts ...gocron.JobOption) {
	s, err := gocron.NewScheduler(glue)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Shutdown()) })
	_, err = s.NewJob(when, gocron.NewTask(task), opts...)
	require.NoError(t, err)
	s.Start()
}

func onRefusal(fn func(error)) gocron.JobOption {
	return gocron.WithEventListeners(gocron.AfterLockError(func(_ uuid.UUID, _ string, err error) { fn(err) }))
}

func TestCronJobRunsOnceThoughReplicasFireLate(t *testing.T) {
	t.Parallel()
	env := harness.New(t)
	name, outcomes := env.Name("report"), make(chan error, 1)
	fire := func() error {
		schedule(t, gocron.WithDistributedLocker(cronLocker{env.Client(), time.Minute}), gocron.OneTimeJob(gocron.OneTimeJobStartImmediately()),
			func() { outcomes <- nil }, gocron.WithName(name), onRefusal(func(err error) { outcomes <- err }))
		return harness.Await(t, "the job runs or is skipped", outcomes)
	}
	require.NoError(t, fire())
	require.ErrorIs(t, fire(), rcoord.ErrNotAcquired)
	require.ErrorIs(t, fire(), rcoord.ErrNotAcquired)
}

func TestCronJobDoesNotOverlapItselfAndRunsAgain(t *testing.T) {
	t.Parallel()
	env := harness.New(t)
	var runs, skips atomic.Int64
	slow, finish := context.WithCancel(t.Context())
	defer finish()
	for range 3 {
		schedule(t, gocron.WithDistributedLocker(cronLocker{env.Client(), tick / 2}), gocron.DurationJob(tick),
			func() { runs.Add(1); <-slow.Done() }, gocron.WithName(env.Name("report")), onRefusal(func(error) { skips.Add(1) }))
	}
	harness.Eventually(t, "the first run outlasts many periods", func() bool { return runs.Load() > 0 && skips.Load() >= 30 })
	require.EqualValues(t, 1, runs.Load())
	finish()
	harness.Eventually(t, "the job runs again and again", func() bool { return runs.Load() >= 5 })
}

func TestCronJobsFollowTheLeader(t *testing.T) {
	t.Parallel()
	env := harness.New(t)
	var mu sync.Mutex
	var runs string // a letter for each
	ran := func(replica string) func() bool {
		return func() bool {
			mu.Lock()
			defer mu.Unlock()
			return strings.HasSuffix(runs, strings.Repeat(replica, 5))
		}
	}
	join := func(replica string, c *rcoord.Client) (resign func()) {
		elector := cronElector{rleader.New(c, env.Name("cron"), rlock.WithWatchdogTTL(2*time.Second))}
		ctx, cancel := context.WithCancel(t.Context())
		over := harness.Go(func() error { return elector.campaign(ctx) })
		resign = sync.OnceFunc(func() { cancel(); _ = harness.Await(t, "the campaign ends", over) })
		t.Cleanup(resign)
		schedule(t, gocron.WithDistributedElector(elector), gocron.DurationJob(tick), func() {
			mu.Lock()
			defer mu.Unlock()
			runs += replica
		})
		return resign
	}

	a, link := env.Proxied()
	join("a", a)
	harness.Eventually(t, "a runs the job", ran("a"))
	resign := join("b", env.Client())
	harness.Eventually(t, "b campaigns", func() bool {
		status, err := rlock.New(a, env.Name("cron")).Status(t.Context())
		return err == nil && status.Waiters == 1
	})
	link.BlackHole()
	harness.Eventually(t, "b takes over from a, which is cut off", ran("b"))
	link.Heal()
	resign()
	harness.Eventually(t, "a takes over from b, which has resigned", ran("a"))

	mu.Lock()
	defer mu.Unlock()
	// b's last run may be reported after a's first, since b resigns without waiting for it.
	require.Regexp(t, `^a+b+a*b?a+$`, runs)
}
