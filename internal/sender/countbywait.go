package sender

import (
	"context"
	"time"

	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/topology"
)

// waitCounts is the answer to the two WAITs of countByWait.
type waitCounts struct {
	listed    int64 // the replicas that were up to date without being asked
	answering int64 // the replicas that were up to date within the timeout
}

// countByWait takes a census where only WAIT can tell. It keeps a connection for that alone, because
// WAIT counts only the replicas that have everything that its own connection has written.
//
// Before Redis 7.2, a replica must also have what any client wrote before this connection's last command.
// There "WAIT 0 0" misses a healthy replica that has not reported yet, so a second WAIT asks it to report.
// Also, a hung replica is counted once more at most, and then looks as if it had disconnected.
func (w *replicaWatch) countByWait() {
	s := w.sender
	w.countingByWait = true
	conn := w.countConn
	w.countConn = nil // It belongs to the goroutine for now, so that stop does not close it too.
	s.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(s.tasks.Context(), Patience)
		defer cancel()
		var counts waitCounts
		var err error
		if conn == nil {
			conn, _, err = s.network.connect(ctx, w.addr)
		}
		if err == nil {
			counts, err = s.sendCountingWaits(ctx, conn)
		}
		kept := false
		w.update(func(now time.Time) {
			if err != nil {
				w.failCountByWait(now, err)
				return
			}
			w.countConn = conn
			kept = true
			w.endCountByWait(now, counts)
		})
		if conn != nil && !kept {
			conn.close()
		}
	})
}

func (s *Sender) sendCountingWaits(ctx context.Context, conn transport) (waitCounts, error) {
	path, err := conn.open(ctx, topology.Purpose{EndsWithWait: true})
	if err != nil {
		return waitCounts{}, err
	}
	b := s.network.Builder()
	results := topology.Abandonable(path.Doer).DoMulti(ctx, buildWait(b, 0, 0), buildWait(b, 1, DefaultAck.Timeout))
	listed, _ := results[0].AsInt64()
	answering, _ := results[1].AsInt64()
	return waitCounts{listed: listed, answering: answering}, results[1].Error()
}

// closeCountConn closes the connection that countByWait has kept, if any.
func (w *replicaWatch) closeCountConn() {
	if w.countConn != nil {
		w.sender.tasks.Go(w.countConn.close)
		w.countConn = nil
	}
}

func (w *replicaWatch) failCountByWait(now time.Time, err error) {
	f := rediserr.Classify(err)
	switch {
	case f.RefusesCommand():
		// A census command that works has sent us here only if it found a sign of a replica.
		// Without such a sign there is nothing to warn of.
		if w.hasCensusCommand() {
			w.warnOfRefusedWait(err)
		}
		w.endRoundWithoutWait(now)
	case f.Cause == rediserr.Deposed:
		w.endRoundAtReplica(now)
	default:
		w.failRound(now, w.sender.markAuthTransient(f).Explain())
	}
}

func (w *replicaWatch) endCountByWait(now time.Time, counts waitCounts) {
	if counts.answering > 0 {
		w.zeroMeansLagging = time.Time{}
		w.endRound(now, topology.Census{Connected: 1, Proven: 1})
		return
	}
	if counts.listed > 0 {
		w.zeroMeansLagging = now.Add(topology.SilentReplicaLimit)
	}
	if now.Before(w.zeroMeansLagging) {
		w.endRound(now, topology.Census{Connected: 1, Proven: 1, SilentFor: DefaultAck.Timeout})
		return
	}
	// The replica was already missing when the second WAIT began.
	w.endRound(now, topology.Census{Age: DefaultAck.Timeout})
}
