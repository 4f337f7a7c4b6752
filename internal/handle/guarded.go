package handle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hold"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
)

// maxSlotMove is how long Exec waits for its slot to be moved.
const maxSlotMove = time.Minute

var errNotCarried = errs.Both(errs.ErrNotHeld, errors.New("ctx does not carry a hold on this lock"))

// holder returns the exclusive hold that held carries, and pins its grant.
func (s *Spec) holder(held context.Context) (Hold, *tree, error) {
	if err := s.Ready(held); err != nil {
		return Hold{}, nil, err
	}
	h := hold.Find(held, s.key())
	if h == nil {
		return Hold{}, nil, errNotCarried
	}
	t := treeOf(h)
	t.Pin() // Before the check: a hold that is live then has not been passed on.
	if err := (Hold{h}).standing(); err != nil {
		return Hold{}, nil, err
	}
	if t.Claim().Weight > 0 {
		return Hold{}, nil, errs.Invalid("ctx carries a read hold, and only a writer can do this")
	}
	return Hold{h}, t, nil
}

func (h Hold) request(ctx context.Context, r store.Request) (sender.Reply, error) {
	reply, err := client.Await(ctx, func(done func(sender.Reply, error)) client.Canceller { return treeOf(h.Hold).Request(r, done) })
	return reply, h.preferLossError(err)
}

// Fence returns the fencing token of the hold that held carries.
func (s *Spec) Fence(held context.Context, expiry store.FenceExpiry) (int64, error) {
	h, t, err := s.holder(held)
	if err != nil {
		return 0, err
	}
	if t.fence.Load() == 0 {
		ctx, stop := h.ignoreShutdown(held)
		defer stop()
		reply, err := h.request(ctx, t.Claim().Fence(expiry, false))
		if errors.Is(err, errs.ErrDenied) {
			reply, err = h.request(ctx, t.Claim().Fence(expiry, true))
		}
		if err != nil {
			return 0, err
		}
		t.fence.CompareAndSwap(0, reply.Int)
	}
	return t.fence.Load(), nil
}

// Exec runs commands in one script, if Redis still has the hold that held carries. It returns
// every reply, and the first error among them.
func (s *Spec) Exec(held context.Context, cmds []rueidis.Completed) ([]rueidis.RedisMessage, error) {
	h, t, err := s.holder(held)
	if err != nil {
		return nil, err
	}
	batch := make(store.Batch, len(cmds))
	for i := range cmds {
		if !cmds[i].IsEmpty() {
			batch[i] = cmds[i].Commands()
		}
	}
	if err := batch.Check(); err != nil {
		return nil, err
	}
	ctx, stop := h.ignoreShutdown(held)
	defer stop()
	described, touched, err := s.describe(ctx, batch)
	if err != nil {
		return nil, h.preferLossError(err)
	}
	checkACL, err := s.Client.CheckBatch(ctx, s.Object.Key, batch, described)
	if err != nil {
		return nil, h.preferLossError(err)
	}
	reply, err := h.requestAfterSlotMove(ctx, t.Claim().Exec(batch, touched, checkACL))
	if err != nil {
		return nil, err
	}
	replies, err := reply.Raw.ToArray()
	if err != nil {
		return nil, err
	}
	return replies, FirstError(replies)
}

// requestAfterSlotMove is request that goes on trying, for up to maxSlotMove, while Redis does not
// start the script because its slot is half moved.
func (h Hold) requestAfterSlotMove(ctx context.Context, r store.Request) (sender.Reply, error) {
	began := time.Now()
	for {
		reply, err := h.request(ctx, r)
		notStarted := errors.Is(err, errs.ErrUnavailable) && reply.Migrating && !reply.MaybeRan
		if !notStarted || ctx.Err() != nil || time.Since(began) >= maxSlotMove {
			return reply, err
		}
	}
}

// describe returns what the server says of each command, and the keys that they use. A script that did
// not declare those could write to the wrong half of a migrating slot, or to the wrong shard behind a proxy.
func (s *Spec) describe(ctx context.Context, batch store.Batch) (described []client.Command, touched []string, err error) {
	lock := s.Object.Key
	clustered := s.Client.Redis().Mode() == rueidis.ClientModeCluster
	for i, words := range batch {
		command, names, err := s.Client.KeysOf(ctx, lock, words)
		if err != nil {
			return nil, nil, err
		}
		for _, name := range names {
			if command.Writes && (name == lock || keys.IsSibling(name)) {
				return nil, nil, errs.Invalid("command %d writes to %q, which is the lock's own key; give the lock a name of its own", i, name)
			}
			if clustered && keys.Slot(name) != keys.Slot(lock) {
				return nil, nil, errs.Invalid("command %d uses key %q, which is not in the slot of %q; give both the same {hash tag}", i, name, lock)
			}
		}
		described = append(described, command)
		touched = append(touched, names...)
	}
	slices.Sort(touched)
	return described, slices.Compact(touched), nil
}

// FirstError returns the first error among the replies to some commands. Nil is not one.
func FirstError(replies []rueidis.RedisMessage) error {
	for i := range replies {
		if err := replies[i].Error(); err != nil && !rueidis.IsRedisNil(err) {
			return fmt.Errorf("command %d failed, and the others were not undone: %w", i, err)
		}
	}
	return nil
}
