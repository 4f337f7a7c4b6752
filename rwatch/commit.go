package rwatch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/conn"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/handle"
)

// errReplicaLeft ends an attempt during which the primary's replica has gone. It may have been
// promoted, so the attempt's connection may lead to a deposed primary.
var errReplicaLeft = errors.New("the primary's replica has gone")

// waitsForReplicas reports whether a commit has to wait for replicas. before is the need when the
// attempt began.
func (t *transaction) waitsForReplicas(ctx context.Context, before conn.Need) (bool, error) {
	need, err := t.core.Sender().AwaitNeed(ctx, t.keys[0])
	if err != nil {
		return false, err
	}
	hadReplica := before == conn.Needed || before == conn.Leaving
	if hadReplica && need == conn.Unneeded {
		return false, errReplicaLeft
	}
	return need == conn.Needed, nil
}

// commit sends MULTI to EXEC in one piece, so that no keep-alive can get in between. With nothing
// queued, it still proves that the reads saw one state.
func (t *transaction) commit(ctx context.Context, s *session, queued []rueidis.Completed, needBefore conn.Need) ([]rueidis.RedisMessage, error) {
	writes := len(queued) > 0
	acked := false
	if writes {
		var err error
		acked, err = t.waitsForReplicas(ctx, needBefore)
		if err != nil {
			return nil, err
		}
	}
	b := s.conn.B()
	cmds := slices.Concat([]rueidis.Completed{b.Multi().Build()}, queued, []rueidis.Completed{b.Exec().Build()})
	exec := len(cmds) - 1

	var wait *conn.Commit
	var deadline time.Time
	if acked {
		wait = t.core.Sender().NewCommit(t.keys[0])
		cmds = append(cmds, wait.Commands(b)...)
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
		err := wait.Confirm(ctx, last, s.sendForLast(ctx))
		if err != nil {
			return nil, errs.Both(ErrUnknownOutcome, err)
		}
	}
	return replies, handle.FirstError(replies)
}

// sendForLast returns the session's conn.Send.
func (s *session) sendForLast(ctx context.Context) conn.Send {
	return func(deadline time.Time, cmds ...rueidis.Completed) rueidis.RedisResult {
		results, err := s.send(ctx, deadline, cmds...)
		if err != nil {
			return rueidis.NewErrorResult(err)
		}
		last := results[len(results)-1]
		s.spoilt = s.spoilt || last.NonRedisError() != nil
		return last
	}
}

// explainCommit returns the error of a commit whose EXEC failed with err.
func explainCommit(results []rueidis.RedisResult, err error, writes bool) error {
	if !conn.Judge(err).MaybeRan && results[0].Error() == nil {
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
	return errs.Both(ErrUnknownOutcome, conn.Explain(err))
}
