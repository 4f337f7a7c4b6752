package rwatch

import (
	"context"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/handle"
	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/sender"
)

// commit sends everything from MULTI to EXEC in one pipeline, so that no keep-alive can get in between.
// It does so even if nothing is queued, because EXEC then proves that the reads saw one state.
func (s *session) commit(ctx context.Context, queued []rueidis.Completed, replicaWait *sender.Commit) ([]rueidis.RedisMessage, error) {
	writes := len(queued) > 0
	needsAck := false
	if writes {
		var err error
		needsAck, err = replicaWait.Prepare(ctx)
		if err != nil {
			return nil, err
		}
	}
	b := s.conn.B()
	cmds := slices.Concat([]rueidis.Completed{b.Multi().Build()}, queued, []rueidis.Completed{b.Exec().Build()})
	execAt := len(cmds) - 1

	var deadline time.Time
	if needsAck {
		cmds = append(cmds, replicaWait.Command(b))
		deadline = time.Now().Add(replicaWait.Limit())
	}
	results, err := s.send(ctx, deadline, cmds...)
	if err != nil && writes {
		return nil, errs.Both(ErrUnknownOutcome, err)
	}
	if err != nil {
		return nil, err
	}
	s.watching = false

	last := results[len(results)-1]
	s.mustClose = last.NonRedisError() != nil
	replies, err := results[execAt].ToArray()
	if rueidis.IsRedisNil(err) {
		return nil, ErrConflict
	}
	if err != nil {
		s.mustClose = true
		return nil, explainCommit(results[:execAt+1], err, writes)
	}
	if needsAck {
		err := replicaWait.Confirm(ctx, last, s.sendOne(ctx))
		if err != nil {
			return nil, errs.Both(ErrUnknownOutcome, err)
		}
	}
	return replies, handle.FirstError(replies)
}

// sendOne returns the session's sender.Send.
func (s *session) sendOne(ctx context.Context) sender.Send {
	return func(deadline time.Time, cmd rueidis.Completed) rueidis.RedisResult {
		results, err := s.send(ctx, deadline, cmd)
		if err != nil {
			return rueidis.NewErrorResult(err)
		}
		if results[0].NonRedisError() != nil {
			s.mustClose = true
		}
		return results[0]
	}
}

// explainCommit returns the error of a commit whose EXEC failed with err.
func explainCommit(results []rueidis.RedisResult, err error, writes bool) error {
	// If MULTI itself was refused, the commands behind it have run one by one.
	multiAccepted := results[0].Error() == nil
	if multiAccepted && !rediserr.Classify(err).MaybeRan {
		// EXEC only says that it was aborted. The cause is with the command that was refused.
		for _, result := range results {
			if result.Error() != nil {
				return uncommittedError{result.Error()}
			}
		}
	}
	if !writes {
		return uncommittedError{err}
	}
	return errs.Both(ErrUnknownOutcome, rediserr.Explain(err))
}
