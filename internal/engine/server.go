package engine

import (
	"context"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/conn"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/task"
)

// evictionRetry separates the tries to ask a server that is out of reach for its eviction policy.
const evictionRetry = 5 * time.Second

// warnOfEviction logs if the server may evict a held lock, which no client can prevent.
func (c *Client) warnOfEviction() {
	for {
		// The connection is shared with the application, so the command gets no ctx that can end.
		result, ok := task.Await(c.life, func() rueidis.RedisResult {
			return c.rdb.Do(context.Background(), c.rdb.B().Arbitrary("INFO", "memory").Build())
		})
		if !ok {
			return
		}
		if result.NonRedisError() == nil {
			text, _ := result.ToString()
			c.logEvictionPolicy(conn.InfoFields(text))
			return
		}
		if !task.Sleep(c.life, evictionRetry) {
			return
		}
	}
}

func (c *Client) logEvictionPolicy(info map[string]string) {
	policy := info["maxmemory_policy"]
	if policy == "" || policy == "noeviction" || info["maxmemory"] == "0" {
		return
	}
	c.engine.Warn("rcoord: the server may evict a held lock when its memory is full; set maxmemory-policy to noeviction", "policy", policy)
}

// Need and Heard are those of [conn.Sender], for a write that is sent on a connection of its own.
func (c *Client) Need(key string) conn.Need { return c.ports.Need(key) }

// Heard takes in the answer to the WAIT that followed such a write.
func (c *Client) Heard(key string, sent time.Time, wait conn.Fault) { c.ports.Heard(key, sent, wait) }

// WaitsForReplicas reports whether such a write to key has to wait for replicas. While that is
// undecided it waits, as the client's own writes do.
func (c *Client) WaitsForReplicas(ctx context.Context, key string) (bool, error) {
	if c.Need(key) == conn.Undecided {
		_, err := c.Do(ctx, store.Request{Keys: []string{key}, Args: []string{"PING"}, Acked: true})
		if err != nil {
			return false, err
		}
	}
	return c.Need(key) != conn.Unneeded, nil
}
