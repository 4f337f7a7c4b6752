package harness

import (
	"errors"
	"strconv"
)

// Stall is a shard whose replicas stay connected, but apply and acknowledge no further write.
type Stall struct {
	primary  *Node
	replicas []*Node
}

// StallReplication stalls the replicas for key. Unlike a paused process, they can be made to lose
// what has reached them meanwhile.
func (d *Deployment) StallReplication(key string) (*Stall, error) {
	primary, err := d.victim(key)
	if err != nil {
		return nil, err
	}
	replicas, err := d.Replicas(key)
	if err != nil {
		return nil, err
	}
	limit := strconv.FormatInt(Patience.Milliseconds(), 10)
	return &Stall{primary, replicas}, runOn(replicas, "CLIENT", "PAUSE", limit, "WRITE")
}

// End lets the replicas catch up.
func (s *Stall) End() error { return runOn(s.replicas, "CLIENT", "UNPAUSE") }

// Crash kills the primary, and the replicas never get its writes since the stall began.
// [Deployment.CrashFailover] then has one of them promoted.
func (s *Stall) Crash() error {
	s.primary.Kill()
	dropped := runOn(s.replicas, "CLIENT", "KILL", "TYPE", "master")
	return errors.Join(dropped, s.End())
}
