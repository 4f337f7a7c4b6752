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

// commit sends MULTI to EXEC in one piece, so that no keep-alive can get in between. With nothing
// queued, it still proves that the reads saw one state.
func (s *session) commit(ctx context.Context, queued []rueidis.Completed, wait *sender.Commit) ([]rueidis.RedisMessage, error) {
	writes := len(queued) > 0
	acked := false
	if writes {
		var err error
		acked, err = wait.Prepare(ctx)
		if err != nil {
			return nil, err
		}
	}
	b := s.conn.B()
	cmds := slices.Concat([]rueidis.Completed{b.Multi().Build()}, queued, []rueidis.Completed{b.Exec().Build()})
	exec := len(cmds) - 1

	var deadline time.Time
	if acked {
		cmds = append(cmds, wait.Command(b))
		deadline = time.Now().Add(wait.Limit())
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
	s.spoilt = last.NonRedisError() != nil
	replies, err := results[exec].ToArray()
	if rueidis.IsRedisNil(err) {
		return nil, ErrConflict
	}
	if err != nil {
		s.spoilt = true
		return nil, explainCommit(results[:exec+1], err, writes)
	}
	if acked {
		err := wait.Confirm(ctx, last, s.sendOne(ctx))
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
		s.spoilt = s.spoilt || results[0].NonRedisError() != nil
		return results[0]
	}
}

// explainCommit returns the error of a commit whose EXEC failed with err.
func explainCommit(results []rueidis.RedisResult, err error, writes bool) error {
	if !rediserr.Classify(err).MaybeRan && results[0].Error() == nil {
		// EXEC only says that it was aborted. The cause is with the command that was refused.
		for _, result := range results {
			if result.Error() != nil {
				return uncommitted{result.Error()}
			}
		}
	}
	if !writes {
		return uncommitted{err}
	}
	return errs.Both(ErrUnknownOutcome, rediserr.Explain(err))
}
