package script

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
)

// fault is what an error says about the request and about trying again.
type fault int

const (
	refused        fault = iota // the server said no, and would again
	unsent                      // the request never left
	unanswered                  // it may have run
	unacknowledged              // it ran, but too few replicas have it
	migrating                   // its slot is on the move
	notNow                      // the server is starting, busy or no longer the primary
	unwritable                  // the server takes no writes until someone mends it
)

// invalidCode starts the refusals that our scripts write.
const invalidCode = "INVALID "

// nonLocal is in the error of a script that deleted a key of a migrating slot and touched it again.
const nonLocal = "non local key"

// halfDone reports whether a script failed after it had written something.
func halfDone(err error) bool { return strings.Contains(err.Error(), nonLocal) }

func classify(err error) fault {
	if errors.Is(err, errShortfall) {
		return unacknowledged
	}
	refusal, ok := errors.AsType[*rueidis.RedisError](err)
	if !ok {
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" || errors.Is(err, rueidis.ErrNoSlot) {
			return unsent
		}
		return unanswered
	}
	// Redis 6.2 buries the code of an error raised inside a script, so look for it anywhere.
	has := func(codes ...string) bool {
		for _, code := range codes {
			if strings.Contains(refusal.Error(), code) {
				return true
			}
		}
		return false
	}
	switch {
	case has(invalidCode, "NOPERM "):
		return refused
	case has("TRYAGAIN ", nonLocal, "ASK "):
		return migrating
	case has("LOADING ", "CLUSTERDOWN ", "cluster is down", "MASTERDOWN ", "READONLY ", "MOVED ", "REDIRECT ", "BUSY ", "UNBLOCKED ", "with replica instances"):
		return notNow
	case has("OOM ", "NOREPLICAS ", "MISCONF ", "max number of clients"):
		return unwritable
	}
	return refused
}

// Explain turns an error from rueidis into one of ours: ErrUnavailable if waiting could cure
// it, ErrInvalid if one of our scripts refused its input.
func Explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		// Not wrapped: the deadline was ours or, on a shared connection, a stranger's.
		return fmt.Errorf("%w: no answer in time (%s)", errs.ErrUnavailable, err.Error())
	case classify(err) != refused:
		return errs.Both(errs.ErrUnavailable, err)
	case strings.HasPrefix(err.Error(), invalidCode):
		return Refusal(err.Error())
	}
	return fmt.Errorf("redis refused: %w", err)
}

// Migrating reports whether err means that a key's slot is being moved to another node.
func Migrating(err error) bool { return err != nil && classify(err) == migrating }

// Unsent reports whether err means that the request never left this process.
func Unsent(err error) bool { return err != nil && classify(err) == unsent }

// Unanswered reports whether err means that the request may have run.
func Unanswered(err error) bool { return err != nil && classify(err) == unanswered }

// Passing reports whether err is one that trying again in a moment is likely to cure.
func Passing(err error) bool {
	return err != nil && classify(err) != refused && classify(err) != unwritable
}

// ReasonError is a script's refusal that only its caller understands.
type ReasonError string

func (r ReasonError) Error() string { return string(r) }

// Refusal returns the error for a reason given by one of our scripts.
func Refusal(reason string) error {
	if message, ok := strings.CutPrefix(reason, invalidCode); ok {
		return errs.Invalid("%s", message)
	}
	return ReasonError(reason)
}

// Shortfall reports whether err means that too few replicas acknowledged a write.
func Shortfall(err error) bool { return errors.Is(err, errShortfall) }
