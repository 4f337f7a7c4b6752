package rwatch

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/rediserr"
)

var errOver = errs.Invalid("the Tx is used after its function has returned")

// Tx is one attempt at a transaction. It is valid until the function that got it returns.
type Tx struct {
	*transaction
	builder rueidis.Builder

	mu      sync.Mutex
	session *session // nil once over
	queued  []rueidis.Completed
	failure error // why the attempt cannot be committed
}

// B returns the builder for the commands of Read and Queue.
func (tx *Tx) B() rueidis.Builder { return tx.builder }

// Read runs cmd now. It does not see what has been queued. If it fails for want of a connection,
// or because the key has moved, the attempt is not committed whatever the function returns.
func (tx *Tx) Read(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.session == nil {
		return rueidis.NewErrorResult(errOver)
	}
	if tx.failure == nil {
		tx.failure = tx.core.Ready(ctx)
	}
	if tx.vet(cmd); tx.failure != nil {
		return rueidis.NewErrorResult(tx.failure)
	}
	results, err := tx.session.send(ctx, time.Time{}, cmd.Pin())
	if err != nil {
		tx.failure = err
		return rueidis.NewErrorResult(err)
	}
	if tx.failure = tx.trouble(ctx, results[0].Error()); tx.failure != nil {
		tx.session.spoilt = true
	}
	return results[0]
}

// trouble returns why a read's error spoils the attempt, or nil if it is the function's to judge.
func (tx *Tx) trouble(ctx context.Context, err error) error {
	if err == nil || rueidis.IsRedisNil(err) {
		return nil
	}
	f := rediserr.Classify(err)
	if f.Cause == rediserr.Migrating && f.MaybeRan {
		// A script is told the same of a key in another node's slot. Only during a move is a
		// missing key of its own slot redirected.
		results, err := tx.session.send(ctx, time.Time{}, tx.B().Exists().Key(keys.Stem(tx.keys[0])+"missing").Build())
		if err != nil || results[0].Error() == nil {
			return err
		}
		f = rediserr.Classify(results[0].Error())
	}
	if !passing(f) {
		return nil
	}
	return uncommitted{f.Err}
}

// Queue adds commands to the commit. For a script use EVAL: an EVALSHA that Redis does not know
// fails while the other commands run. A command that cannot be part of the transaction makes
// [Do] fail with [ErrInvalid].
func (tx *Tx) Queue(cmds ...rueidis.Completed) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	for _, cmd := range cmds {
		if tx.vet(cmd); tx.failure == nil {
			// Pinned, or rueidis would recycle one that is built once and queued in each attempt.
			tx.queued = append(tx.queued, cmd.Pin())
		}
	}
}

// vet fails the attempt for a command that would break the transaction or its connection.
func (tx *Tx) vet(cmd rueidis.Completed) {
	if tx.failure != nil {
		return
	}
	if cmd.IsEmpty() {
		tx.failure = errs.Invalid("a command is empty")
		return
	}
	switch name := strings.ToUpper(cmd.Commands()[0]); name {
	case "MULTI", "EXEC", "DISCARD", "WATCH", "UNWATCH", "SELECT", "RESET", "QUIT", "HELLO", "AUTH", "MONITOR", "CLIENT",
		"SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE", "UNSUBSCRIBE", "PUNSUBSCRIBE", "SUNSUBSCRIBE":
		tx.failure = errs.Invalid("%s cannot be used in a transaction", name)
	default:
		// A command without a key has the slot number after the last.
		if slot := cmd.Slot(); tx.clustered() && slot != keys.Slots && slot != keys.Slot(tx.keys[0]) {
			tx.failure = errs.Invalid("%s uses a key outside the slot of %q; give both the same {hash tag}", name, tx.keys[0])
		}
	}
}

func (tx *Tx) end() ([]rueidis.Completed, error) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.session = nil
	return tx.queued, tx.failure
}
