package sender

import (
	"cmp"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/timeheap"
)

const (
	// Patience is the time after which a call starts no further attempt.
	Patience = 3 * time.Second
	// Limit is the time after which a call no longer waits for a reply.
	Limit = Patience + 500*time.Millisecond
	// redials is enough attempts to get past every stale connection after a restart.
	redials = 6
)

// Call is a request on its way. Its methods are the retry policy, and read no clock.
type Call struct {
	store.Request
	// Until is set for a renewal, to the end of the lease. Such a call has no limit, lasts until
	// it is answered or cancelled, and leaves pausing and trying again to its owner.
	Until time.Time
	// Done is called once, with no lock held, unless the call is cancelled. It must not block.
	Done func(Reply, error)

	began, sent time.Time
	extendedTo  time.Time // its limit, if it has been held back; see outlastGrace
	attempts    int       // begun
	out         int       // of those, unanswered
	failures    int
	maybeRan    bool
	trouble     error // the last failure
	migrating   bool  // whether that was a slot on the move
	withBody    bool
	node        string // where the next attempt goes, after a redirect
	asking      bool
	watch       *replicaWatch // set if the call is that watch's own inquiry

	over         bool
	place, limit timeheap.Entry[*Call]
}

// Reply is a call's answer. Sent, MaybeRan and Migrating are also set when the call failed.
type Reply struct {
	store.Value
	Raw  rueidis.RedisMessage
	Mode store.Mode
	// Sent is when the first attempt left: the request did not run before then.
	Sent time.Time
	// MaybeRan means that a copy of the request, other than one whose answer this is, may have
	// run or may yet run.
	MaybeRan bool
	// Migrating means that the call failed because its slot is half moved.
	Migrating bool
}

// Begin starts the call's clock.
func (c *Call) Begin(now time.Time) { c.began = now }

// Attempt notes that a copy of the request is leaving.
func (c *Call) Attempt(now time.Time) {
	if c.attempts == 0 {
		c.sent = now
	}
	c.attempts++
	c.out++
}

func (c *Call) forgetRedirect() {
	c.node = ""
	c.asking = false
}

// Repeatable reports whether a copy may be sent while another may have run.
func (c *Call) Repeatable() bool { return c.Script != nil || !c.NotIdempotent }

// Answered notes that an attempt has been answered, and returns the call's reply.
func (c *Call) Answered(v store.Value) Reply {
	c.out--
	return Reply{Value: v, Sent: c.sent, MaybeRan: c.maybeRan || c.out > 0}
}

// Failed notes that an attempt has failed.
func (c *Call) Failed(f rediserr.Fault) {
	c.out--
	c.maybeRan = c.maybeRan || f.MaybeRan
}

// Retry decides, once the latest attempt has Failed, whether to make another and after what pause.
func (c *Call) Retry(now time.Time, f rediserr.Fault) (pause time.Duration, ok bool) {
	switch {
	case f.Cause == rediserr.Uncached && !c.withBody:
		c.withBody = true
		return 0, true
	case f.Cause == rediserr.Unrecognised && c.Script != nil:
		f.Cause = rediserr.Unanswered // It is not the script's, so something on the way has given up.
	case f.Cause == rediserr.Migrating && c.KeyAlone && len(c.Keys) > 1:
		// Redis 6.2 redirects if any key is missing, so this one may not have left its node.
		c.Keys, c.node, c.asking = c.Keys[:1], "", false
		return 0, true
	}
	c.failures++
	c.trouble, c.node, c.asking = f.Explain(), f.Node, f.Asking
	c.migrating = f.Moving() || c.migrating && f.Cause == rediserr.Redirected // The move has just ended.
	if f.Cause == rediserr.Redirected && c.failures < redials {
		return 0, true
	}
	switch f.Cause {
	case rediserr.Redirected, rediserr.Migrating, rediserr.NotNow, rediserr.Deposed:
		ok = true
	case rediserr.Unsent, rediserr.Unanswered:
		// An outcome that is in doubt is worth learning.
		ok = c.failures < redials || c.NotIdempotent && c.maybeRan
	}
	return Pause(c.failures), ok && c.Until.IsZero() && now.Sub(c.began) < Patience && (c.Repeatable() || !c.maybeRan)
}

// GiveUp returns the reply and error of a call that gets no answer.
func (c *Call) GiveUp() (Reply, error) {
	return Reply{Sent: c.sent, MaybeRan: c.maybeRan || c.out > 0, Migrating: c.migrating}, cmp.Or(c.trouble, errs.ErrSilent)
}

// Pause returns how long to wait after so many tries have failed.
func Pause(tries int) time.Duration {
	return min(time.Millisecond<<min(tries-1, 7), 100*time.Millisecond)
}
