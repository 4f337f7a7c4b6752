package store

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/script"
)

// maxWords keeps a command within what Lua's unpack can take.
const maxWords = 7900

// Exec runs commands in one script if the claim is held. It returns every reply, and the
// first error among them.
func (c Claim) Exec(ctx context.Context, cmds []rueidis.Completed) ([]rueidis.RedisMessage, error) {
	args := c.args()
	for i := range cmds {
		if cmds[i].IsEmpty() {
			return nil, errs.Invalid("command %d is empty", i)
		}
		words := cmds[i].Commands()
		if len(words) > maxWords {
			return nil, errs.Invalid("command %d has %d words; a script can pass on %d", i, len(words), maxWords)
		}
		args = append(append(args, strconv.Itoa(len(words))), words...)
	}
	touched, err := c.keysOf(ctx, cmds)
	if err != nil {
		return nil, err
	}
	reply, err := c.once(ctx, script.Call{Script: c.exec, Keys: c.keys(touched...), Args: args, Acked: true})
	if err != nil {
		return nil, err
	}
	if reply.IsInt64() {
		return nil, errs.ErrLost
	}
	replies, err := reply.ToArray()
	if err != nil {
		return nil, err
	}
	return replies, FirstError(replies)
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

// keysOf returns, on a Cluster, the keys that the commands touch. A script that did not
// declare them could write to the wrong half of a migrating slot.
func (c Claim) keysOf(ctx context.Context, cmds []rueidis.Completed) ([]string, error) {
	rdb := c.runner.Redis()
	if rdb.Mode() != rueidis.ClientModeCluster || len(cmds) == 0 {
		return nil, nil
	}
	questions := make([]rueidis.Completed, len(cmds))
	for i := range cmds {
		questions[i] = rdb.B().Arbitrary("COMMAND", "GETKEYS").Args(cmds[i].Commands()...).Build().SetSlot(c.Key).ToRetryable()
	}
	answers, ok := script.Await(ctx, func() []rueidis.RedisResult {
		ctx, cancel := context.WithTimeout(ctx, script.Attempt)
		defer cancel()
		return rdb.DoMulti(ctx, questions...)
	})
	if !ok || ctx.Err() != nil {
		return nil, errs.Unanswered(ctx)
	}
	var touched []string
	for i, answer := range answers {
		names, err := answer.AsStrSlice()
		switch {
		// Redis 7.0 refuses the question itself about a command of one word.
		case err == nil || len(cmds[i].Commands()) == 1 || strings.Contains(err.Error(), "no key arguments"):
		case strings.HasPrefix(err.Error(), "Invalid "):
			return nil, errs.Invalid("command %d: %v", i, err)
		default:
			return nil, script.Explain(err)
		}
		for _, name := range names {
			if keys.Slot(name) != keys.Slot(c.Key) {
				return nil, errs.Invalid("command %d uses key %q, which is not in the slot of %q; give both the same {hash tag}", i, name, c.Key)
			}
		}
		touched = append(touched, names...)
	}
	slices.Sort(touched)
	return slices.Compact(touched), nil
}
