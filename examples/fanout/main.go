// Command fanout sends one job to every worker over a topic, and waits on a latch until all of
// them have done their share.
//
// The job is published twice, as a queue that delivers at least once might do. Latch.Done
// counts each worker once, so a quick worker's second run cannot stand in for a slow one's first.
package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/examples/internal/demo"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rcountdown"
)

const (
	workers    = 4
	deliveries = 2
)

// job asks for the sum of the numbers from 1 to UpTo.
type job struct {
	Latch, Results string
	UpTo           int64
}

func topic(c *rcoord.Client) *pubsub.Typed[job] { return pubsub.JSON[job](pubsub.New(c, "jobs")) }

func main() { demo.Run(run) }

func run(ctx context.Context, env *demo.Env) error {
	clients, err := env.Clients(1 + workers)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for id, client := range clients[1:] {
		// A topic keeps nothing, so the workers subscribe before the job is published.
		jobs, err := topic(client).Subscribe(ctx)
		if err != nil {
			return err
		}
		defer jobs.Close()
		group.Go(func() error {
			for range deliveries {
				message, err := jobs.Next(ctx)
				if err != nil {
					return err
				}
				if err := doShare(ctx, client, id, message.Value); err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		return coordinate(ctx, clients[0], job{Latch: "job:1", Results: env.Key("job:1:results"), UpTo: 1000})
	})
	return group.Wait()
}

// doShare adds up every number that falls to this worker. Doing it again changes nothing.
func doShare(ctx context.Context, c *rcoord.Client, id int, j job) error {
	time.Sleep(time.Duration(id*id) * 10 * time.Millisecond) // Some workers are slower.
	var sum int64
	for n := int64(id + 1); n <= j.UpTo; n += workers {
		sum += n
	}
	rdb, name := c.Redis(), fmt.Sprint("worker-", id)
	latch := rcountdown.New(c, j.Latch)
	store := rdb.B().Hset().Key(j.Results).FieldValue().FieldValue(name, strconv.FormatInt(sum, 10)).Build()
	if err := rdb.Do(ctx, store).Error(); err != nil {
		return errors.Join(err, latch.Abort(ctx, name+" could not store its result"))
	}
	return latch.Done(ctx, name)
}

func coordinate(ctx context.Context, c *rcoord.Client, j job) error {
	// Without the TTL, a worker that dies would keep the coordinator waiting for ever.
	latch := rcountdown.New(c, j.Latch, rcountdown.WithTTL(time.Minute))
	if _, err := latch.TrySetCount(ctx, workers); err != nil {
		return err
	}
	for range deliveries {
		if _, err := topic(c).Publish(ctx, j); err != nil {
			return err
		}
	}
	if err := latch.Wait(ctx); err != nil {
		return err
	}

	shares, err := c.Redis().Do(ctx, c.Redis().B().Hgetall().Key(j.Results).Build()).AsIntMap()
	if err != nil {
		return err
	}
	var sum int64
	for _, share := range shares {
		sum += share
	}
	if want := j.UpTo * (j.UpTo + 1) / 2; sum != want {
		return fmt.Errorf("the latch opened with %d of %d shares in: the sum is %d, not %d", len(shares), workers, sum, want)
	}
	fmt.Printf("%d workers added up 1 to %d: %d\n", len(shares), j.UpTo, sum)
	return nil
}
