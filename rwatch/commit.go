package rwatch

import (
	"context"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/conn"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/handle"
)

// commit sends MULTI to EXEC in one piece, so that no keep-alive can get in between. With nothing
// queued, it still proves that the reads saw one state.
//
// acked says whether the primary had a replica to wait for when the attempt began. If it had, the
// commit waits even if the client has since found none: the session may be on a deposed primary.
func (t *transaction) commit(ctx context.Context, s *session, queued []rueidis.Completed, acked bool) ([]rueidis.RedisMessage, error) {
	b := s.conn.B()
	cmds := slices.Concat([]rueidis.Completed{b.Multi().Build()}, queued, []rueidis.Completed{b.Exec().Build()})
	exec := len(cmds) - 1
	writes := len(queued) > 0
	acked = writes && (acked || t.core.Need(t.keys[0]) != conn.Unneeded)

	ack := t.core.Config().Ack
	sent := time.Now()
	var deadline time.Time
	if acked {
		cmds = append(cmds, ack.Command(b))
		deadline = sent.Add(ack.Limit())
	}
	results, err := s.send(ctx, deadline, cmds...)
	if err != nil && writes {
		return nil, errs.Both(ErrUnknownOutcome, err)
	}
	if err != nil {
		return nil, err
	}
	s.watching = false

	var unacknowledged conn.Fault
	if acked {
		unacknowledged = ack.Judge(results[exec+1])
		s.spoilt = results[exec+1].NonRedisError() != nil
	}
	replies, err := results[exec].ToArray()
	if rueidis.IsRedisNil(err) {
		return nil, ErrConflict
	}
	if err != nil {
		s.spoilt = true
		return nil, explainCommit(results[:exec+1], err, writes)
	}
	if acked {
		t.core.Heard(t.keys[0], sent, unacknowledged)
	}
	if unacknowledged.Err != nil {
		return nil, errs.Both(ErrUnknownOutcome, unacknowledged.Explain())
	}
	return replies, handle.FirstError(replies)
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
