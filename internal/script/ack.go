package script

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/rueidis"
)

// Ack says how many replicas must have a write, and how long to wait for them.
type Ack struct {
	Replicas int
	Timeout  time.Duration
}

var errShortfall = errors.New("too few replicas acknowledged")

// Acked reports whether calls marked Acked wait for replicas.
func (r *Runner) Acked() bool { return r.ack.Replicas > 0 }

// attemptAcked follows redirects itself. WAIT speaks only of the connection it is sent on,
// and rueidis would resend the script to the new node while keeping the old node's count.
func (r *Runner) attemptAcked(ctx context.Context, c *Call, mode Mode) (rueidis.RedisMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, Attempt+r.ack.Timeout)
	defer cancel()
	msg, err := r.sendAcked(ctx, r.rdb, c, mode, false)
	if refusal, ok := errors.AsType[*rueidis.RedisError](err); ok {
		addr, asking := refusal.IsAsk()
		if !asking {
			addr, _ = refusal.IsMoved()
		}
		if node := r.rdb.Nodes()[addr]; node != nil {
			return r.sendAcked(ctx, node, c, mode, asking)
		}
	}
	return msg, err
}

func (r *Runner) sendAcked(ctx context.Context, node rueidis.Client, c *Call, mode Mode, asking bool) (rueidis.RedisMessage, error) {
	conn, release, err := Dedicate(ctx, node)
	if err != nil {
		return rueidis.RedisMessage{}, err
	}
	send := func(withBody bool) (script, wait rueidis.RedisResult) {
		var cmds []rueidis.Completed
		if asking {
			cmds = append(cmds, conn.B().Asking().Build())
		}
		results := conn.DoMulti(ctx, append(cmds, c.build(conn.B(), mode, withBody),
			conn.B().Wait().Numreplicas(int64(r.ack.Replicas)).Timeout(r.ack.Timeout.Milliseconds()).Build())...)
		return results[len(cmds)], results[len(cmds)+1]
	}
	script, wait := send(false)
	if uncached(script.Error()) {
		script, wait = send(true)
	}
	// A connection to a deposed primary must not go back to the pool.
	if script.Error() != nil || wait.Error() != nil {
		conn.Close()
	} else {
		release()
	}
	msg, err := script.ToMessage()
	if err != nil {
		return msg, err
	}
	replicas, err := wait.AsInt64()
	switch {
	case err != nil:
		return msg, fmt.Errorf("%w: %s", errShortfall, err.Error())
	case replicas < int64(r.ack.Replicas):
		return msg, fmt.Errorf("%w: %d of %d within %s", errShortfall, replicas, r.ack.Replicas, r.ack.Timeout)
	}
	return msg, nil
}

// Dedicate is rdb.Dedicate that heeds ctx while the pool is exhausted or dialling.
// Call exactly one of release and the connection's Close.
func Dedicate(ctx context.Context, rdb rueidis.Client) (conn rueidis.DedicatedClient, release func(), err error) {
	type loan struct {
		conn    rueidis.DedicatedClient
		release func()
	}
	lent := make(chan loan)
	go func() {
		conn, release := rdb.Dedicate()
		select {
		case lent <- loan{conn, release}:
		case <-ctx.Done():
			release()
		}
	}()
	select {
	case l := <-lent:
		return l.conn, l.release, nil
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
}
