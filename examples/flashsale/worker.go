package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidishook"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/support/localredis"
)

// workerVariable marks the copies of this program that serve the buyers.
//
// A worker and its parent talk in JSON over the worker's stdin and stdout. The parent sends a
// job, the worker an empty report once it is connected, the parent a go-ahead, and the worker
// its report.
const workerVariable = "FLASHSALE_WORKER"

// The names in Redis, after the job's prefix.
const (
	stockName  = "stock"
	buyersName = "buyers"
	lockName   = "lock"
)

// pauseAfterFailure keeps a short outage, such as a failover, from turning every buyer away.
const pauseAfterFailure = 250 * time.Millisecond

// job is one process's part in a sale.
type job struct {
	URL, Prefix, Strategy        string
	Process, Buyers, Concurrency int
	Work, Lease                  time.Duration
	// A victim stops at its first checkout, reports, and waits to be killed.
	Victim bool
}

// report is what a worker measured.
type report struct {
	Waits     []time.Duration // for each buyer, from order to answer
	Commands  int64
	Confirmed []string // the buyers who were told that they have an item
	Failures  []string // the error of each order that failed
}

// shop is what the buyers of one process share.
type shop struct {
	job
	client *rcoord.Client
	rdb    rueidis.Client
	mu     sync.Mutex
	// checkout stands for the work between seeing an item and having sold it.
	checkout func()

	reportMu sync.Mutex
	report   report
}

// confirm tells a buyer that the item is theirs. Nothing that happens to Redis can take that back.
func (s *shop) confirm(buyer string) {
	s.reportMu.Lock()
	defer s.reportMu.Unlock()
	s.report.Confirmed = append(s.report.Confirmed, buyer)
}

// fail notes an order that failed. It is not tried again, because it may have been recorded.
func (s *shop) fail(err error) {
	s.reportMu.Lock()
	defer s.reportMu.Unlock()
	s.report.Failures = append(s.report.Failures, err.Error())
}

// work is a worker's whole life.
func work(stdin io.Reader, stdout io.Writer) error {
	in, out := json.NewDecoder(stdin), json.NewEncoder(stdout)
	s := &shop{}
	if err := in.Decode(&s.job); err != nil {
		return fmt.Errorf("reading the job: %w", err)
	}
	rdb, err := localredis.Connect(s.URL)
	if err != nil {
		return err
	}
	defer rdb.Close()
	var sent commandCounter
	s.rdb = rueidishook.WithHook(rdb, &sent)
	s.client, err = rcoord.New(s.rdb, rcoord.WithKeyPrefix(s.Prefix), rcoord.WithWatchdogTTL(s.Lease))
	if err != nil {
		return err
	}
	defer s.client.Close()

	if err := errors.Join(out.Encode(report{}), in.Decode(new(bool))); err != nil {
		return fmt.Errorf("waiting for the start: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, stdin) // It ends with the parent, and so must this process.
		cancel()
	}()

	s.checkout = func() { time.Sleep(s.Work) }
	if s.Victim {
		s.checkout = sync.OnceFunc(func() {
			_ = out.Encode(report{}) // It fails only if the parent is gone, and then ctx ends.
			<-ctx.Done()
		})
	}
	waits, err := s.serve(ctx)
	if err != nil {
		return err
	}
	s.report.Waits = waits
	s.report.Commands = sent.Load()
	return out.Encode(s.report)
}

// serve takes every buyer's order, and returns how long each waited for an answer.
func (s *shop) serve(ctx context.Context) ([]time.Duration, error) {
	strategy, err := find(s.Strategy)
	if err != nil {
		return nil, err
	}
	waits := make([]time.Duration, s.Buyers)
	buyers, ctx := errgroup.WithContext(ctx)
	buyers.SetLimit(s.Concurrency)
	for i := range waits {
		buyers.Go(func() error {
			began := time.Now()
			err := strategy.order(s, ctx, fmt.Sprintf("buyer-%d-%d", s.Process, i))
			waits[i] = time.Since(began)
			if err != nil && ctx.Err() == nil {
				s.fail(err)
				time.Sleep(pauseAfterFailure)
			}
			return ctx.Err()
		})
	}
	return waits, buyers.Wait()
}
