package sender

import (
	"context"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/topology"
)

// countByWait takes a census where only WAIT can tell. It keeps a connection for that alone, because
// WAIT counts only the replicas that have all that its own connection has written.
//
// Before Redis 7.2, a replica must also have what any client wrote before this connection's last
// command. There "WAIT 0 0" misses a healthy replica that has yet to report, so a second WAIT asks
// it to. And a hung replica is counted once more at most, and then looks as if it had disconnected.
func (w *replicaWatch) countByWait() {
	w.countingByWait = true
	line := w.line
	w.line = nil
	s := w.sender
	s.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(s.tasks.Context(), Patience)
		defer cancel()
		line, atOnce, onRequest := s.sendWaits(ctx, w.addr, line)
		w.update(func(now time.Time) {
			if onRequest.Error() == nil {
				w.line = line
				line = nil
			}
			w.countedByWait(now, atOnce, onRequest)
		})
		if line != nil {
			line.Close()
		}
	})
}

// sendWaits sends the two WAITs on line, or if that is nil on a new connection to addr, which it returns.
func (s *Sender) sendWaits(ctx context.Context, addr string, line *topology.Conn) (_ *topology.Conn, atOnce, onRequest rueidis.RedisResult) {
	if line == nil {
		node := topology.Node(s.rdb, addr)
		if node == nil {
			return nil, atOnce, rueidis.NewErrorResult(topology.ErrNoPrimary)
		}
		connected, err := topology.Connect(ctx, node)
		if err != nil {
			return nil, atOnce, rueidis.NewErrorResult(err)
		}
		line = &connected
	}
	b := line.B()
	results := abandonable{line}.DoMulti(ctx,
		b.Wait().Numreplicas(0).Timeout(0).Build(),
		b.Wait().Numreplicas(1).Timeout(DefaultAck.Timeout.Milliseconds()).Build())
	return line, results[0], results[1]
}

// closeLine gives up the connection that countByWait has kept, if any.
func (w *replicaWatch) closeLine() {
	if w.line != nil {
		w.sender.tasks.Go(w.line.Close)
		w.line = nil
	}
}

func (w *replicaWatch) countedByWait(now time.Time, atOnce, onRequest rueidis.RedisResult) {
	if err := onRequest.Error(); err != nil {
		switch f := rediserr.Classify(err); {
		case f.RefusesCommand():
			hasBacklog := w.command < len(censusCommands)
			if hasBacklog {
				w.warnOfRefusedWait(err)
			}
			w.doWithoutWait(now)
		case f.Cause == rediserr.Deposed:
			w.leaveReplica(now)
		default:
			w.failRound(now, w.sender.markAuthTransient(f).Explain())
		}
		return
	}
	listed, _ := atOnce.AsInt64()
	answering, _ := onRequest.AsInt64()
	if answering > 0 {
		w.zeroMeansLag = time.Time{}
		w.endRound(now, census{connected: 1, proven: 1})
		return
	}
	if listed > 0 {
		w.zeroMeansLag = now.Add(silentReplica)
	}
	if now.Before(w.zeroMeansLag) {
		w.endRound(now, census{connected: 1, proven: 1, silentFor: DefaultAck.Timeout})
		return
	}
	w.endRound(now, census{age: DefaultAck.Timeout})
}
