package conn

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/rueidis"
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
func (a Ack) partlyMet(f Fault) bool { return a.IfPresent && f.acknowledged > 0 }

// lastLook is the end of the default timeout, which is given to a second WAIT. A primary that has been
// busy for the whole of the first one ends that before it has heard from its replica.
const lastLook = 100 * time.Millisecond

// Wait is the wait for replicas that follows some writes on their connection.
type Wait struct {
	ack      Ack
	expected int // how many replicas the last look waits for
}

// Commands returns the WAITs.
func (w Wait) Commands(b rueidis.Builder) []rueidis.Completed {
	return w.build(func(replicas int, timeout time.Duration) rueidis.Completed {
		return b.Wait().Numreplicas(int64(replicas)).Timeout(timeout.Milliseconds()).Build()
	})
}

// sharedCommands is Commands in a form that rueidis does not know to block, and so takes no pooled
// connection for.
func (w Wait) sharedCommands(b rueidis.Builder) []rueidis.Completed {
	return w.build(func(replicas int, timeout time.Duration) rueidis.Completed {
		return b.Arbitrary("WAIT", strconv.Itoa(replicas), strconv.FormatInt(timeout.Milliseconds(), 10)).Build()
	})
}

func (w Wait) build(wait func(replicas int, timeout time.Duration) rueidis.Completed) []rueidis.Completed {
	if w.ack.Strict() {
		return []rueidis.Completed{wait(w.ack.Replicas, w.ack.Timeout)}
	}
	return []rueidis.Completed{wait(w.ack.Replicas, w.ack.Timeout-lastLook), wait(w.expected, lastLook)}
}

// Limit is how long the answers to Commands may take. rueidis sets no limit on a WAIT.
func (w Wait) Limit() time.Duration { return waitLimit + w.ack.Timeout }

// Judge returns the fault, if any, that the answer to the last of the Commands means for the writes.
func (w Wait) Judge(last rueidis.RedisResult) Fault {
	replicas, err := last.AsInt64()
	if err != nil {
		f := Judge(err)
		f.MaybeRan = true
		if !f.Outage() {
			f.Cause = Shortfall
			f.Err = fmt.Errorf("%w: %s", ErrShortfall, err.Error())
		}
		return f
	}
	wanted := max(w.ack.Replicas, w.expected)
	if replicas < int64(wanted) {
		err := fmt.Errorf("%w: %d of %d within %s", ErrShortfall, replicas, wanted, w.ack.Timeout)
		return Fault{Cause: Shortfall, MaybeRan: true, Err: err, acknowledged: int(replicas)}
	}
	return Fault{acknowledged: int(replicas)}
}
