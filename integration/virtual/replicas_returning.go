package virtual

import (
	"time"

	"github.com/rcoord/rcoord/integration/model"
)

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
