package listen

import (
	"context"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/task"
	"github.com/rcoord/rcoord/internal/topology"
)

const (
	checkEvery = time.Second
	// lastChance is how far a silent link may lag behind a new connection: a stall ends for both at once.
	lastChance = 250 * time.Millisecond
)

// every returns the first error of check, which is run while there are listeners.
func (k *link) every(ctx context.Context, check func(context.Context) error) (err error) {
	for err == nil && task.Sleep(ctx, checkEvery) {
		if k.hub.listening() {
			err = check(ctx)
		}
	}
	return err
}

// checkBeacon fails if the primary that commands go to does not see this link.
func (k *link) checkBeacon(ctx context.Context) error {
	limit, cancel := context.WithTimeout(ctx, checkEvery)
	defer cancel()
	rdb := k.hub.rdb
	// Built as a write, so that SendToReplicas leaves it alone.
	reply, _ := task.Await(limit, func() []rueidis.RedisMessage {
		reply, _ := rdb.Do(ctx, rdb.B().Arbitrary("PUBSUB", "NUMSUB", k.hub.beacon).Build()).ToArray()
		return reply
	})
	if len(reply) == 2 {
		if n, err := reply[1].AsInt64(); err == nil && n == 0 {
			return topology.ErrDeposed
		}
	}
	return nil
}

// followAddress runs checkAddress. On a slow link it waits longer.
func (k *link) followAddress(ctx context.Context, node rueidis.Client, wire topology.Conn, picky bool) error {
	patience := checkEvery
	return k.every(ctx, func(ctx context.Context) error {
		began := time.Now()
		err := k.checkAddress(ctx, node, wire, picky, patience)
		patience = min(max(2*time.Since(began), checkEvery), 4*checkEvery)
		return err
	})
}

// checkAddress fails if wire is silent, or picky and leads to a replica, and a new connection to
// the same address does better.
func (k *link) checkAddress(ctx context.Context, node rueidis.Client, wire topology.Conn, picky bool, patience time.Duration) error {
	unanswered, answered := context.WithCancel(ctx)
	reply := make(chan bool, 1)
	k.helpers.Go(func() {
		replica, _ := topology.IsReplica(ctx, wire.B(), wire)
		reply <- replica
		answered()
	})
	for late := task.Sleep(unanswered, patience); late; {
		other, err := topology.Connect(unanswered, node)
		if err == nil {
			other.Release()
		}
		if late = task.Sleep(unanswered, lastChance); late && err == nil {
			return errs.ErrSilent
		}
	}
	if replica := <-reply; !replica || !picky {
		return nil
	}
	other, err := topology.Connect(ctx, node)
	switch {
	case err != nil:
		return nil
	case other.Replica:
		other.Close()
		return nil
	}
	other.Release()
	return topology.ErrDeposed
}
