package rwatch

import (
	"cmp"
	"context"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/task"
	"github.com/rcoord/rcoord/internal/topology"
)

// quickly limits getting a connection and watching the keys, and unwatching them.
const quickly = sender.Patience / 2

// uncommitted is a failure of Redis or the connection that is known to have left nothing written.
type uncommitted struct{ error }

// session is the loan of one dedicated connection.
type session struct {
	conn     topology.Conn
	watching bool
	spoilt   bool // it may be dead, busy or inside a MULTI
}

// attempt runs the transaction once. After trouble, it makes sure of its connection first.
func (t *transaction) attempt(ctx context.Context, troubled bool) ([]rueidis.RedisMessage, error) {
	t.reached = false
	wait, err := t.core.Sender().NewCommit(ctx, t.keys[0])
	if err != nil {
		return nil, err
	}
	setUp, cancel := context.WithTimeout(ctx, quickly)
	defer cancel()
	get := topology.Dedicate
	if troubled {
		get = topology.Connect
	}
	exhausted := time.AfterFunc(quickly/3, t.core.Spare)
	wire, err := get(setUp, t.core.Redis())
	exhausted.Stop()
	if ctx.Err() != nil && err != nil {
		return nil, errs.Unanswered(ctx)
	} else if err != nil {
		return nil, uncommitted{err}
	}
	deadline, _ := setUp.Deadline()
	s := &session{conn: wire}
	defer s.end(ctx)
	// A Client that was not yet connected may since have found a Cluster.
	if err := t.checkSlots(); err != nil {
		return nil, err
	}
	if err := s.watch(ctx, deadline, t.keys); err != nil {
		return nil, err
	}
	t.reached = true
	tx := &Tx{transaction: t, session: s, builder: wire.B()}
	defer tx.end() //nolint:errcheck // For a panic.
	err = t.fn(ctx, tx)
	queued, failure := tx.end()
	switch {
	case failure != nil:
		return nil, failure // Whatever fn made of a failed read is beside the point.
	case err != nil:
		return nil, fnError{err}
	}
	if err := t.interrupted(ctx); err != nil {
		return nil, err
	}
	return s.commit(ctx, queued, wait)
}

// send returns a result for each command, or an error as soon as ctx ends. Only quick commands
// get a deadline: a commit that is cut short has an unknown outcome.
func (s *session) send(ctx context.Context, deadline time.Time, cmds ...rueidis.Completed) ([]rueidis.RedisResult, error) {
	results, ok := task.Await(ctx, func() []rueidis.RedisResult {
		ctx := context.WithoutCancel(ctx)
		if !deadline.IsZero() {
			var cancel func()
			ctx, cancel = context.WithDeadline(ctx, deadline)
			defer cancel()
		}
		return s.conn.DoMulti(ctx, cmds...)
	})
	if !ok {
		s.spoilt = true
		return nil, errs.Unanswered(ctx)
	}
	return results, nil
}

// watch first clears what the connection's last user may have left watched.
func (s *session) watch(ctx context.Context, deadline time.Time, keys []string) error {
	b := s.conn.B()
	results, err := s.send(ctx, deadline, b.Unwatch().Build(), b.Watch().Key(keys...).Build())
	if err != nil {
		return err
	}
	if err := cmp.Or(results[0].Error(), results[1].Error()); err != nil {
		s.spoilt = true
		return uncommitted{err}
	}
	s.watching = true
	return nil
}

// end gives the connection back clean, or closes it. If ctx ends, that goes on in the background.
func (s *session) end(ctx context.Context) {
	task.Await(ctx, func() bool {
		if s.watching && !s.spoilt {
			results, err := s.send(context.WithoutCancel(ctx), time.Now().Add(quickly), s.conn.B().Unwatch().Build())
			s.spoilt = err != nil || results[0].Error() != nil
		}
		if s.spoilt {
			go s.conn.Close() // It takes a second on a silent link.
		} else {
			s.conn.Release()
		}
		return true
	})
}
