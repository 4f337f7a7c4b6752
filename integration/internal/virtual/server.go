package virtual

import (
	"slices"
	"sync"
	"time"

	"github.com/rcoord/rcoord/integration/internal/model"
)

// expiryCycle is how often an idle Redis looks for keys that have expired.
const expiryCycle = 100 * time.Millisecond

// Server is one Redis. Its methods, and those of its links, are safe for concurrent use.
type Server struct {
	mu      sync.Mutex // guards the links and connections too
	redis   *model.Redis
	links   []*Link
	sweeper *time.Timer
	stalled time.Time // until then
	replication
	forbidden  []string
	memoryInfo string

	subscribers map[topic][]*conn
	patterns    []topic // all that have ever been subscribed to
	tracking    map[string][]*conn
	watching    map[string][]*conn
	caching     *conn    // the one whose reads are being tracked
	changed     []string // keys whose trackers have yet to be told
}

// NewServer returns an empty server. Call it inside the bubble.
func NewServer() *Server {
	s := &Server{redis: model.New(), subscribers: map[topic][]*conn{}, tracking: map[string][]*conn{}, watching: map[string][]*conn{}}
	s.sweeper = time.AfterFunc(0, func() { s.With(func(r *model.Redis) { r.Expire(time.Now()) }) })
	s.redis.OnPublish = s.publish
	s.redis.Subscribers = func(channel string, sharded bool) int { return len(s.subscribers[topicOf(channel, sharded)]) }
	s.redis.OnRead = func(key string) {
		if s.caching != nil && !slices.Contains(s.tracking[key], s.caching) {
			s.tracking[key] = append(s.tracking[key], s.caching)
		}
	}
	s.redis.OnChange = func(key string) {
		s.wrote()
		s.changed = append(s.changed, key)
		for _, c := range s.watching[key] {
			c.conflict = true
		}
	}
	return s
}

// Close cuts every link.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.links {
		l.enter(cut)
	}
	s.sweeper.Stop()
}

// With calls fn with the model, to look at it or set its faults. fn must not call the Server.
func (s *Server) With(fn func(*model.Redis)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn(s.redis)
	s.settle()
}

// Do runs a command at once, even during a stall.
func (s *Server) Do(args ...string) (reply model.Reply) {
	s.With(func(r *model.Redis) { reply = r.Do(time.Now(), args) })
	return reply
}

// Look returns a key, if it exists.
func (s *Server) Look(name string) (key model.Key, found bool) {
	s.With(func(r *model.Redis) { key, found = r.Look(time.Now(), name) })
	return key, found
}

// Keys returns all the keys, by name.
func (s *Server) Keys() (keys []model.Key) {
	s.With(func(r *model.Redis) { keys = r.Keys(time.Now()) })
	return keys
}

// Stall has the server run nothing for the next d, as under SIGSTOP. It returns at once. Stall(0) ends a stall.
func (s *Server) Stall(d time.Duration) {
	s.With(func(*model.Redis) {
		s.stalled = time.Now().Add(d)
		for _, l := range s.links {
			l.pump()
		}
	})
}

// Restart breaks every connection, and forgets all keys and scripts.
func (s *Server) Restart() {
	s.With(func(r *model.Redis) {
		for _, l := range s.links {
			l.reset()
		}
		r.Restart()
	})
}

// Forbid has the server refuse these commands, and no others, as an ACL does.
func (s *Server) Forbid(commands ...string) { s.With(func(*model.Redis) { s.forbidden = commands }) }

// SetMemoryInfo sets the reply to INFO memory.
func (s *Server) SetMemoryInfo(text string) { s.With(func(*model.Redis) { s.memoryInfo = text }) }

// settle sends the invalidations that are due, which Redis 7 does after the reply.
func (s *Server) settle() {
	for _, key := range s.changed {
		for _, c := range s.tracking[key] {
			if c.tracked {
				c.push(bulk("invalidate"), model.Reply{Kind: model.Array, Items: []model.Reply{bulk(key)}})
			}
		}
		delete(s.tracking, key)
	}
	s.changed = s.changed[:0]
	if next, due := s.redis.NextExpiry(); due && len(s.tracking) > 0 {
		s.sweeper.Reset(time.Until(latest(next, s.stalled).Truncate(expiryCycle).Add(expiryCycle)))
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
