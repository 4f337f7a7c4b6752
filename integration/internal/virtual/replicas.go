package virtual

import (
	"fmt"
	"strconv"
	"time"

	"github.com/rcoord/rcoord/integration/internal/model"
)

// replication is what a server knows of its replicas. They have no data of their own.
type replication struct {
	replicas    int
	hadReplicas bool
	writes      int       // the replication offset
	wroteAt     time.Time // when the last was made
	settled     int       // the offset after the last quiet second, which the replicas have reported
	hungAt      time.Time // zero while the replicas answer
	hungWith    int       // the writes that they had by then
	oneHangs    bool
	oldWait     bool
	promotions  int
}

// SetReplicas sets how many replicas are connected. They acknowledge a WAIT at once. There are none
// to begin with.
func (s *Server) SetReplicas(n int) {
	s.With(func(*model.Redis) {
		s.replicas = n
		s.hadReplicas = s.hadReplicas || n > 0
		s.hungAt = time.Time{}
	})
}

// HangReplicas has the replicas stay connected, but acknowledge nothing more until SetReplicas.
func (s *Server) HangReplicas() {
	s.With(func(*model.Redis) {
		s.hungAt = time.Now()
		s.hungWith = s.writes
	})
}

// ConnectLoadingReplica leaves the server with one replica, which has received its data and is still
// loading it. It is listed with the offset 0, and acknowledges nothing until SetReplicas.
func (s *Server) ConnectLoadingReplica() {
	s.With(func(*model.Redis) {
		s.replicas = 1
		s.hadReplicas = true
		s.hungAt = time.Now()
		s.hungWith = 0
	})
}

// ResumeOneReplica ends HangOneReplica.
func (s *Server) ResumeOneReplica() { s.With(func(*model.Redis) { s.oneHangs = false }) }

// HangOneReplica has one of several replicas stay connected, but never acknowledge again.
func (s *Server) HangOneReplica() { s.With(func(*model.Redis) { s.oneHangs = true }) }

// Promote has the server say from now on that it is the promoted replica, and has none of its own.
// It loses no data and no connection.
func (s *Server) Promote() {
	s.With(func(*model.Redis) {
		s.replicas = 0
		s.promotions++
	})
}

// UseOldWait has WAIT work as it did before Redis 7.2. It then waits for all that any client wrote
// before the connection's last command, and not only for the connection's own writes.
func (s *Server) UseOldWait() { s.With(func(*model.Redis) { s.oldWait = true }) }

func (r *replication) wrote() {
	if time.Since(r.wroteAt) >= time.Second {
		r.settled = r.writes
	}
	r.writes++
	r.wroteAt = time.Now()
}

// having returns how many replicas are known to have so many writes. Unless they are asked, they
// report only once a second.
func (r *replication) having(writes int, asked bool) int {
	hung := !r.hungAt.IsZero()
	unreported := !asked && writes == r.writes && time.Since(r.wroteAt) < time.Second
	if hung && writes > r.hungWith || unreported {
		return 0
	}
	if r.oneHangs {
		return r.replicas - 1
	}
	return r.replicas
}

// reported returns the offset that the replicas have last reported by themselves.
func (r *replication) reported() int {
	switch {
	case !r.hungAt.IsZero():
		return r.hungWith
	case time.Since(r.wroteAt) < time.Second:
		return r.settled
	}
	return r.writes
}

func (c *conn) wait(args []string) model.Reply {
	wanted, _ := strconv.Atoi(args[1])
	ms, _ := strconv.Atoi(args[2])
	having := c.link.server.having(c.awaited, wanted > 0)
	if having < wanted && ms == 0 {
		panic("virtual: a WAIT without a timeout would never end")
	}
	if having < wanted {
		c.blocked = time.Now().Add(time.Duration(ms) * time.Millisecond)
	}
	return integer(having)
}

func (r *replication) info(role string) string {
	text := fmt.Sprintf("# Replication\r\nrole:%s\r\nconnected_slaves:%d\r\n", role, r.replicas)
	var lag time.Duration
	if !r.hungAt.IsZero() {
		lag = time.Since(r.hungAt)
	}
	for i := range r.replicas {
		text += fmt.Sprintf("slave%d:ip=replica,port=6379,state=online,offset=%d,lag=%d\r\n", i, r.reported(), lag/time.Second)
	}
	if r.hadReplicas {
		text += "repl_backlog_active:1\r\n"
	}
	return text + fmt.Sprintf("master_replid:%d\r\nmaster_replid2:%d\r\n", r.promotions+1, r.promotions)
}

func (r *replication) role() model.Reply {
	listed := model.Reply{Kind: model.Array}
	for range r.replicas {
		listed.Items = append(listed.Items, model.Reply{Kind: model.Array, Items: []model.Reply{bulk("replica"), bulk("6379"), bulk(strconv.Itoa(r.reported()))}})
	}
	return model.Reply{Kind: model.Array, Items: []model.Reply{bulk("master"), integer(r.writes), listed}}
}

func (r *replication) memoryStats() model.Reply {
	backlog := 0
	if r.hadReplicas {
		backlog = 1 << 20
	}
	return model.Reply{Kind: model.Map, Items: []model.Reply{bulk("replication.backlog"), integer(backlog)}}
}
