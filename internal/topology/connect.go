package topology

import (
	"context"
	"errors"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/lazyclient"
	"github.com/rcoord/rcoord/internal/task"
)

const (
	// firstTryGrace is how long Connect waits for its first connection before it doubts the pool.
	firstTryGrace = 100 * time.Millisecond
	// dialAgainAfter is how long a dial may hang before another is started.
	dialAgainAfter = time.Second
	// helloLimit is how long a connection has to say what its server is.
	helloLimit = 6 * time.Second
	// maxDials bounds the dials that Connect starts because the earlier ones hang.
	maxDials = 6
	// maxStale bounds the connections that it takes in all. It is the size of rueidis's pool.
	maxStale = 1024
	// pooled is more time than it takes to get an idle connection.
	pooled = 10 * time.Millisecond
)

// Conn is one of rueidis's dedicated connections. Call exactly one of Release and Close.
type Conn struct {
	rueidis.DedicatedClient
	Release func()
	Replica bool // as Connect found it
}

// Node returns the client for the primary at addr, or nil on a Cluster if rueidis knows none.
func Node(rdb rueidis.Client, addr string) rueidis.Client {
	if rdb = lazyclient.Current(rdb); rdb.Mode() == rueidis.ClientModeCluster {
		return rdb.Nodes()[addr]
	}
	return rdb
}

// Dedicate is rdb.Dedicate that heeds ctx while the pool is exhausted or dialling.
func Dedicate(ctx context.Context, rdb rueidis.Client) (Conn, error) {
	lent := make(chan Conn)
	go func() {
		var line Conn
		line.DedicatedClient, line.Release = rdb.Dedicate()
		select {
		case lent <- line:
		case <-ctx.Done():
			line.Release()
		}
	}()
	select {
	case line := <-lent:
		return line, nil
	case <-ctx.Done():
		return Conn{}, ctx.Err()
	}
}

// IsReplica asks with HELLO, which no ACL can forbid. It fails only if no reply comes: a server
// that does not say counts as a primary.
func IsReplica(ctx context.Context, b rueidis.Builder, via Doer) (bool, error) {
	result := via.DoMulti(ctx, b.Arbitrary("HELLO").Build())[0]
	return SaysReplica(result), result.NonRedisError()
}

func SaysReplica(hello rueidis.RedisResult) bool {
	fields, _ := hello.AsMap()
	role := fields["role"]
	name, _ := role.ToString()
	return name == "replica" || name == "slave"
}

// trial is what came of trying one connection.
type trial struct {
	Conn
	stale bool // it was idle in the pool, and leads to a replica
	err   error
}

// Connect returns a connection that answers. After an address has moved, the pool's idle ones lead
// to a server that is dead or deposed, and a dial may hang. So it does not wait for one to fail
// before it tries the next.
func Connect(ctx context.Context, node rueidis.Client) (Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	trials, taken := make(chan trial), make(chan struct{}, 1)
	var next <-chan struct{} // taken, once the pool is in doubt
	doubt, hanging := time.After(firstTryGrace), time.Tick(dialAgainAfter)
	go try(ctx, node, taken, trials)
	for tries, dials := 1, 1; ; {
		select {
		case <-doubt:
			next = taken
		case <-next:
			if tries++; tries <= maxStale {
				go try(ctx, node, taken, trials)
			}
		case <-hanging:
			if dials++; dials <= maxDials {
				go try(ctx, node, taken, trials)
			}
		case t := <-trials:
			if !t.stale || tries > maxStale {
				return t.Conn, t.err
			}
			go t.Close()
			next = taken
		case <-ctx.Done():
			return Conn{}, ctx.Err()
		}
	}
}

// try signals taken if it got its connection at once.
func try(ctx context.Context, node rueidis.Client, taken chan struct{}, trials chan<- trial) {
	began := time.Now()
	line, err := Dedicate(ctx, node)
	if err != nil {
		return
	}
	lent := time.Now()
	if lent.Sub(began) < pooled {
		task.Signal(taken)
	}
	t, answered := task.Await(ctx, func() trial {
		limit, cancel := context.WithTimeout(context.WithoutCancel(ctx), helloLimit)
		defer cancel()
		t := trial{Conn: line}
		t.Replica, t.err = IsReplica(limit, line.B(), line)
		// A dial takes a round trip at least.
		t.stale = t.Replica && lent.Sub(began) < min(time.Since(lent)/2, pooled)
		return t
	})
	if !answered || t.err != nil {
		go line.Close() // It takes a second on a silent link.
	}
	if answered {
		select {
		case trials <- t:
		case <-ctx.Done():
			if t.err == nil {
				line.Release()
			}
		}
	}
}

// What can be wrong with the way to a primary.
var (
	ErrNoPrimary = errors.New("the slot's primary is not known yet")
	ErrDeposed   = errors.New("the server is no longer the primary")
)

// Doer is a way to send commands: a Conn, or a client's shared connections.
type Doer interface {
	DoMulti(context.Context, ...rueidis.Completed) []rueidis.RedisResult
}
