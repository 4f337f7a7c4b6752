// Command apicap keeps a fleet's concurrent calls to a partner's API under one shared limit.
//
// A bulk call weighs three ordinary ones, and is not starved by them. The permits are leased:
// those of a replica that dies come back by themselves.
package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord/examples/internal/demo"
	"github.com/rcoord/rcoord/rsemaphore"
)

const (
	limit    = 5
	replicas = 3
	calls    = 12 // by each replica, all at once
)

// partner stands for the API, and remembers the most that it was asked to do at once.
type partner struct {
	mu         sync.Mutex
	load, peak int64
}

func (p *partner) call(ctx context.Context, weight int64) error {
	p.add(weight)
	defer p.add(-weight)
	select {
	case <-time.After(20 * time.Millisecond):
		return nil
	case <-ctx.Done(): // The permits were lost, or the caller gave up.
		return context.Cause(ctx)
	}
}

func (p *partner) add(weight int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.load += weight
	p.peak = max(p.peak, p.load)
}

func main() { demo.Run(run) }

func run(ctx context.Context, env *demo.Env) error {
	clients, err := env.Clients(replicas)
	if err != nil {
		return err
	}
	var api partner
	var group errgroup.Group
	for _, client := range clients {
		sem := rsemaphore.New(client, "partner-api", limit)
		for i := range calls {
			weight := int64(1)
			if i%4 == 0 {
				weight = 3
			}
			group.Go(func() error {
				return sem.Do(ctx, weight, func(ctx context.Context) error { return api.call(ctx, weight) })
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if api.peak > limit {
		return fmt.Errorf("the partner saw a load of %d, above the limit of %d", api.peak, limit)
	}
	fmt.Printf("%d calls from %d replicas: peak load %d, limit %d\n", replicas*calls, replicas, api.peak, limit)
	return nil
}
