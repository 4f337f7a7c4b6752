package sender

import (
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/topology"
)

// A deposed primary refuses writes, but it answers reads from old data, and gives a PUBLISH only to its
// own subscribers. No error shows that, so a pipeline sometimes asks the server for its role, with HELLO.

// trustRole is how long a server's answer about its role is relied on.
const trustRole = time.Second

func (c *connection) roleIsInDoubt(now time.Time) bool { return now.Sub(c.roleCheckedAt) > trustRole }

// mustAskRoleFirst reports whether the server must show that it is alive and a primary before a call is
// sent. That costs a round trip, which is worth it for a call that may have only this attempt.
func (p *pipeline) mustAskRoleFirst(c *Call, now time.Time) bool {
	if c.Repeatable() {
		return false
	}
	checkCanHelp := p.conn.isDedicated() || p.requirePrimary
	return checkCanHelp && p.conn.roleIsInDoubt(now)
}

// mustAskRoleLast reports whether HELLO must follow a call in its pipeline, which costs no round trip.
// A read may be a second out of date, but a message that is lost without an error is lost for good.
//
// In a Cluster a replica redirects, and under Sentinel the lane follows the announcement. A replica
// refuses WAIT, and a census has the role in its own reply.
func (p *pipeline) mustAskRoleLast(c *Call, now time.Time) bool {
	if !p.requirePrimary || p.lane.acked || c.isInquiry() {
		return false
	}
	if c.Repeatable() && !p.conn.roleIsInDoubt(now) {
		return false
	}
	return p.lane.sender.network.Mode() == rueidis.ClientModeStandalone
}

// failAsDeposed discards the answers of a server that has turned out to be a replica. It may have become
// one during the pipeline, so an attempt that it answered may have had its effect.
func (p *pipeline) failAsDeposed() {
	for i := range p.attempts {
		a := &p.attempts[i]
		if a.fault.Cause == rediserr.Deposed || a.call.isInquiry() {
			continue
		}
		mayHaveRun := a.fault.Err == nil || a.fault.MaybeRan
		a.fault = rediserr.Fault{Cause: rediserr.Deposed, MaybeRan: mayHaveRun, Err: topology.ErrDeposed}
	}
}
