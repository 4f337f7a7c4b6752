// Package memredis runs miniredis, an imitation of Redis, inside this process, with TTLs that
// follow the clock. On its own, miniredis expires nothing until it is told that time has passed.
//
//	srv, err := memredis.Start()
//	defer srv.Close()
//	rdb, err := rueidis.NewClient(srv.ClientOption())
package memredis

import (
	"fmt"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/rueidis"
)

// tick is how often TTLs are brought up to date. A key can expire this much early or late, which
// is well within the margin of the shortest lease.
const tick = 5 * time.Millisecond

// Server is a running miniredis on a loopback port.
type Server struct {
	mini    *miniredis.Miniredis
	addr    string
	stop    chan struct{}
	ticking sync.WaitGroup
	closing sync.Once
}

// Start starts a Server.
func Start() (*Server, error) {
	mini, err := miniredis.Run()
	if err != nil {
		return nil, fmt.Errorf("start miniredis: %w", err)
	}
	s := &Server{mini: mini, addr: mini.Addr(), stop: make(chan struct{})}
	s.ticking.Go(s.followClock)
	return s, nil
}

func (s *Server) followClock() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	last := time.Now()
	for {
		select {
		case <-s.stop:
			return
		case <-ticker.C:
			now := time.Now()
			// After a stall, catching up in full would also age the keys written during it.
			s.mini.FastForward(min(now.Sub(last), 4*tick))
			last = now
		}
	}
}

// Addr returns the server's host:port.
func (s *Server) Addr() string { return s.addr }

// ClientOption returns what rueidis needs: miniredis has no client-side caching, and answers
// CLUSTER SLOTS although it is no Cluster.
func (s *Server) ClientOption() rueidis.ClientOption {
	return rueidis.ClientOption{InitAddress: []string{s.addr}, ForceSingleClient: true, DisableCache: true}
}

// Miniredis returns the miniredis itself, to look at keys or to skip time.
func (s *Server) Miniredis() *miniredis.Miniredis { return s.mini }

// Close stops the server and its goroutines. It may be called more than once.
func (s *Server) Close() {
	s.closing.Do(func() {
		close(s.stop)
		s.ticking.Wait()
		s.mini.Close()
	})
}
