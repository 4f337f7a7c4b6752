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

// Command returns the WAIT that follows the writes on their connection.
func (a Ack) Command(b rueidis.Builder) rueidis.Completed {
	return b.Wait().Numreplicas(int64(a.Replicas)).Timeout(a.Timeout.Milliseconds()).Build()
}

// sharedCommand is Command in a form that rueidis does not know to block, and so takes no pooled
// connection for.
func (a Ack) sharedCommand(b rueidis.Builder) rueidis.Completed {
	return b.Arbitrary("WAIT", strconv.Itoa(a.Replicas), strconv.FormatInt(a.Timeout.Milliseconds(), 10)).Build()
}

// Limit is how long the answer to Command may take. rueidis sets no limit on a WAIT.
func (a Ack) Limit() time.Duration { return waitLimit + a.Timeout }

// Judge returns the fault, if any, that the answer to Command means for the writes before it.
func (a Ack) Judge(wait rueidis.RedisResult) Fault {
	replicas, err := wait.AsInt64()
	if err != nil {
		f := Judge(err)
		f.MaybeRan = true
		if !f.Outage() {
			f.Cause = Shortfall
			f.Err = fmt.Errorf("%w: %s", ErrShortfall, err.Error())
		}
		return f
	}
	if replicas < int64(a.Replicas) {
		err := fmt.Errorf("%w: %d of %d within %s", ErrShortfall, replicas, a.Replicas, a.Timeout)
		return Fault{Cause: Shortfall, MaybeRan: true, Err: err}
	}
	return Fault{}
}
