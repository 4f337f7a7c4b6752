package sender

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/rediserr"
)

// Ack says how many replicas must have a write, and how long to wait for them. The zero Ack waits
// for none.
type Ack struct {
	Replicas int
	Timeout  time.Duration
	// IfPresent means that a primary without a working replica takes writes all the same.
	IfPresent bool
}

// DefaultAck is the Ack of a client with no option set.
var DefaultAck = Ack{Replicas: 1, Timeout: time.Second, IfPresent: true}

// ErrShortfall is matched by the error of a write that too few replicas acknowledged.
var ErrShortfall = errors.New("too few replicas acknowledged")

// Strict reports whether every write must be acknowledged, whatever has become of the replicas.
func (a Ack) Strict() bool { return a.Replicas > 0 && !a.IfPresent }

// partlyMet reports whether a Shortfall had the one replica that the default asks for, and only lacks
// others that were expected.
func (a Ack) partlyMet(f rediserr.Fault) bool { return a.IfPresent && f.Acknowledged > 0 }

// lastLook is the end of the default timeout, which is given to a second WAIT. A primary that has been
// busy for the whole of the first one ends that before it has heard from its replica.
const lastLook = 100 * time.Millisecond

// Wait is the wait for replicas that follows some writes on their connection.
type Wait struct {
	ack      Ack
	expected int // how many replicas the last look waits for
}

// Command returns the WAIT that is sent in one piece with the writes. Finish takes its answer.
func (w Wait) Command(b rueidis.Builder) rueidis.Completed {
	timeout := w.ack.Timeout
	if !w.ack.Strict() {
		timeout -= lastLook
	}
	return waitCommand(b, w.ack.Replicas, timeout)
}

// Finish returns the fault, if any, that the answer to Command means for the writes. If that falls
// short, it has send take the last look on the same connection. The two WAITs cannot go in one
// piece, since Valkey 9 may then never finish the second; see nudge.
func (w Wait) Finish(b rueidis.Builder, first rueidis.RedisResult, send func(rueidis.Completed) rueidis.RedisResult) rediserr.Fault {
	f := w.judge(first)
	if f.Err == nil || first.Error() != nil || w.ack.Strict() {
		return f
	}
	return w.judge(send(waitCommand(b, w.wanted(), lastLook)))
}

// onlyCommand returns the whole wait as one WAIT, for a connection that is not the caller's to use again.
func (w Wait) onlyCommand(b rueidis.Builder) rueidis.Completed {
	return waitCommand(b, w.wanted(), w.ack.Timeout)
}

// sharedCommand is onlyCommand in a form that rueidis does not know to block, and so takes no pooled
// connection for.
func (w Wait) sharedCommand(b rueidis.Builder) rueidis.Completed {
	return b.Arbitrary("WAIT", strconv.Itoa(w.wanted()), strconv.FormatInt(w.ack.Timeout.Milliseconds(), 10)).Build()
}

func waitCommand(b rueidis.Builder, replicas int, timeout time.Duration) rueidis.Completed {
	return b.Wait().Numreplicas(int64(replicas)).Timeout(timeout.Milliseconds()).Build()
}

func (w Wait) wanted() int { return max(w.ack.Replicas, w.expected) }

// Limit is how long the answer to a WAIT may take. rueidis sets no limit on a WAIT.
func (w Wait) Limit() time.Duration { return waitLimit + w.ack.Timeout }

func (w Wait) judge(answer rueidis.RedisResult) rediserr.Fault {
	replicas, err := answer.AsInt64()
	if err != nil {
		f := rediserr.Classify(err)
		f.MaybeRan = true
		if !f.Outage() {
			f.Cause = rediserr.Shortfall
			f.Err = fmt.Errorf("%w: %s", ErrShortfall, err.Error())
		}
		return f
	}
	wanted := w.wanted()
	if replicas < int64(wanted) {
		err := fmt.Errorf("%w: %d of %d within %s", ErrShortfall, replicas, wanted, w.ack.Timeout)
		return rediserr.Fault{Cause: rediserr.Shortfall, MaybeRan: true, Err: err, Acknowledged: int(replicas)}
	}
	return rediserr.Fault{Acknowledged: int(replicas)}
}
