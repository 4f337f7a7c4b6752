package client

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/topology"
)

// The client-side cache reads on one of rueidis's shared connections. When one address comes to lead to
// a new primary, that connection stays with the old one, and rcoord cannot close it. So the client asks
// that connection for its server's role, and does without the cache while that is a replica. Under
// Sentinel and in a Cluster, rueidis follows the primary by itself.

// askCacheRoleEvery is the least time between two such questions.
const askCacheRoleEvery = time.Second

// cacheRole is what the client knows of the server that its cache reads from.
type cacheRole struct {
	isReplica atomic.Bool

	mu       sync.Mutex
	asking   bool
	askedAt  time.Time
	answered chan struct{} // closed when the latest question has ended
}

// CacheableRead returns a command that reads key through the cache. It is not marked read-only, so that
// SendToReplicas cannot divert it to a replica that lags.
func (c *Client) CacheableRead(command, key string, args ...string) rueidis.Cacheable {
	cmd := c.rdb.B().Arbitrary(command)
	if c.rdb.Mode() == rueidis.ClientModeStandalone {
		// rueidis sends all commands that declare no key on one connection, so the question about the
		// role goes the same way.
		cmd = cmd.Args(key)
	} else {
		cmd = cmd.Keys(key)
	}
	return rueidis.Cacheable(cmd.Args(args...).Build())
}

// CacheReadsFromReplica reports whether the cache's server was a replica when it was last asked.
func (c *Client) CacheReadsFromReplica() bool { return c.cacheRole.isReplica.Load() }

// CheckCacheRole asks the cache's server for its role in the background, unless it has just been asked.
// It returns a channel that is closed once CacheReadsFromReplica has the answer, or the question has failed.
func (c *Client) CheckCacheRole() <-chan struct{} {
	role := &c.cacheRole
	role.mu.Lock()
	defer role.mu.Unlock()
	if !role.asking && time.Since(role.askedAt) >= askCacheRoleEvery {
		role.asking = true
		role.askedAt = time.Now()
		role.answered = make(chan struct{})
		go c.askCacheRole()
	}
	return role.answered
}

func (c *Client) askCacheRole() {
	role := &c.cacheRole
	if c.rdb.Mode() == rueidis.ClientModeStandalone {
		isReplica, err := topology.IsReplica(c.life, c.rdb.B(), c.rdb)
		if err == nil {
			role.isReplica.Store(isReplica)
		}
	}
	role.mu.Lock()
	defer role.mu.Unlock()
	role.asking = false
	close(role.answered)
}
