package client

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
	"github.com/rcoord/rcoord/internal/topology"
)

const (
	// maxQueueings bounds the connections that a client uses at once to check batches with MULTI.
	maxQueueings = 16
	// firstQueueingLimit is how long a pooled connection may be silent before another is tried.
	firstQueueingLimit = time.Second
	// poolGrace is how long a check waits for a connection before the client gives up its idle ones.
	poolGrace = 100 * time.Millisecond
)

// notStarted matches the servers' words for a command that is unknown, malformed, forbidden or not
// allowed in a script. They have no code of their own. Any other error of a dry run, such as a
// redirect or a full server, is left for the real run to meet.
var notStarted = regexp.MustCompile(`(?i)^(ERR )?(NOPERM |ACL failure in script|the user executing the script|` +
	`unknown (\w+ )?(sub)?command|wrong number of arg|this \w+ command is not allowed from script)`)

// CheckBatch returns an ErrInvalid if the primary of near would refuse to start one of a batch's
// commands. A script only finds that out when the earlier commands have taken effect. described has
// what KeysOf said of each command.
//
// Usually the descriptions settle all but the ACL, and no request is needed: checkACL then says that
// the script must check that itself. Otherwise the server is asked, by a dry run.
func (c *Client) CheckBatch(ctx context.Context, near string, batch store.Batch, described []Command) (checkACL bool, err error) {
	objection := firstObjection(batch, described)
	incomplete := slices.ContainsFunc(described, func(command Command) bool { return command.source != fromRedis7 })
	if objection == nil && !incomplete {
		return true, nil
	}
	if objection == nil && len(batch) == 1 {
		return false, nil // One command cannot be half applied.
	}

	// Even an objection is put to the server, which may have been upgraded since it gave the description.
	redis6 := slices.ContainsFunc(described, func(command Command) bool { return command.source == fromRedis6 })
	if !redis6 {
		reply, err := c.Do(ctx, batch.DryRun(near))
		if err != nil && !declined(ctx, err) {
			return false, err
		}
		if reply.Raw.IsArray() {
			failures, _ := reply.Raw.AsStrSlice()
			return false, firstRefusal(batch, failures)
		}
	}
	if err := batch.CheckForRedis6(); err != nil {
		return false, err
	}
	failures, err := c.queueAndDiscard(ctx, near, batch)
	if errors.Is(err, errNoMulti) {
		return false, objection
	}
	if err != nil {
		return false, err
	}
	if refusal := firstRefusal(batch, failures); refusal != nil {
		return false, refusal
	}
	// MULTI does not know what is allowed in a script.
	for i, words := range batch {
		if described[i].objection(words) == store.NotInScripts {
			return false, batch.Refuse(i, store.NotInScripts)
		}
	}
	return false, nil
}

func firstObjection(batch store.Batch, described []Command) error {
	for i, words := range batch {
		if reason := described[i].objection(words); reason != "" {
			return batch.Refuse(i, reason)
		}
	}
	return nil
}

// firstRefusal reads a dry run's error for each command.
func firstRefusal(batch store.Batch, failures []string) error {
	for i, text := range failures {
		if i < len(batch) && notStarted.MatchString(text) {
			return batch.Refuse(i, text)
		}
	}
	return nil
}

var errNoMulti = errors.New("the server refuses MULTI")

// queueAndDiscard is the dry run for a server without read-only scripts. It has MULTI queue the
// commands, discards them, and returns each one's error or "".
func (c *Client) queueAndDiscard(ctx context.Context, near string, batch store.Batch) ([]string, error) {
	limit, cancel := context.WithTimeout(ctx, sender.Limit)
	defer cancel()
	stop := context.AfterFunc(c.life, cancel)
	defer stop()

	trouble := errs.ErrSilent
	for tries := 1; limit.Err() == nil; tries++ {
		failures, err := c.tryQueueing(limit, near, batch, tries == 1)
		if err == nil || errors.Is(err, errNoMulti) {
			return failures, err
		}
		if limit.Err() == nil {
			trouble = c.Explain(err)
			c.ports.SlotMap().Refresh()
		}
		task.Sleep(limit, sender.Pause(tries))
	}
	switch {
	case ctx.Err() != nil:
		return nil, errs.Unanswered(ctx)
	case c.life.Err() != nil:
		return nil, errs.ErrClosed
	}
	return nil, trouble
}

// tryQueueing is one attempt of queueAndDiscard. The first takes any connection of the pool, and the
// later ones look for one that answers.
func (c *Client) tryQueueing(ctx context.Context, near string, batch store.Batch, first bool) ([]string, error) {
	select {
	case c.queueings <- struct{}{}:
		defer func() { <-c.queueings }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	node := topology.Node(c.rdb, c.ports.SlotMap().Primary(near))
	if node == nil {
		return nil, topology.ErrNoPrimary
	}
	connect := topology.Connect
	if first {
		connect = topology.Dedicate
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, firstQueueingLimit)
		defer cancel()
	}
	exhausted := time.AfterFunc(poolGrace, c.Spare)
	line, err := connect(ctx, node)
	exhausted.Stop()
	if err != nil {
		return nil, err
	}

	type outcome struct {
		failures []string
		err      error
	}
	o, answered := task.Await(ctx, func() outcome {
		failures, err := queueOn(ctx, line, batch)
		return outcome{failures, err}
	})
	if !answered {
		return nil, ctx.Err()
	}
	return o.failures, o.err
}

// queueOn has line queue and discard the batch. It gives line back, or closes it if MULTI may be open.
func queueOn(ctx context.Context, line topology.Conn, batch store.Batch) ([]string, error) {
	b := line.B()
	// MULTI goes alone. If the server refused it, commands that had been sent behind it would run.
	err := line.Do(ctx, b.Multi().Build()).Error()
	if err != nil {
		if !notStarted.MatchString(err.Error()) {
			line.Close()
			return nil, err
		}
		line.Release()
		return nil, errNoMulti
	}

	cmds := make([]rueidis.Completed, 0, len(batch)+1)
	for _, words := range batch {
		cmds = append(cmds, b.Arbitrary(words...).Build())
	}
	cmds = append(cmds, b.Discard().Build())
	results := line.DoMulti(ctx, cmds...)
	discarded := results[len(batch)]
	if discarded.Error() == nil {
		line.Release()
	} else {
		line.Close()
	}
	if err := discarded.NonRedisError(); err != nil {
		return nil, err
	}

	failures := make([]string, len(batch))
	for i := range batch {
		if err := results[i].Error(); err != nil {
			failures[i] = err.Error()
		}
	}
	return failures, nil
}
