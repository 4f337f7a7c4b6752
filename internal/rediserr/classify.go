package rediserr

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/store"
)

// Cause is why a request failed.
type Cause uint8

// The causes. Those from Unsent on are outages: waiting can cure them.
const (
	Refused      Cause = iota // the server said no, and would again
	Unrecognised              // an error that means nothing to us: a user's script's, or a proxy's
	Uncached                  // the server does not have the script
	Denied                    // the credentials are wrong, or the user's ACL lacks something
	Unsent                    // the request never left
	Unanswered                // no reply came
	Redirected                // another node has the key
	Migrating                 // its slot is half moved
	NotNow                    // the server is starting or busy
	Deposed                   // the server is no longer the primary
	Unwritable                // it takes no writes until someone mends it
	Shortfall                 // too few replicas have the write
)

// Fault is what an error says about a request.
type Fault struct {
	Cause    Cause
	MaybeRan bool
	Err      error // as it came

	DeniesEveryKey bool   // it is Denied whatever the key,
	Transient      bool   // to a client that has worked before
	Node           string // where Redirected leads,
	Asking         bool   // and whether only for this request

	Acknowledged int // by how many replicas, if it was waited for
}

var (
	// trace is what the servers put before and after an error that was raised inside a script.
	trace    = regexp.MustCompile(`^(Error running script \([^)]*\): )?(@?user_script: ?\d+: )+-?(ERR )?| script: ([0-9a-f]{40}, )?on @?user_script:\d+\.$`)
	redirect = regexp.MustCompile(`^(MOVED|ASK) \d+ \[?(\S*?)\]?:(\d+)$`)
)

// codes are the errors that are known to mean that the command did not run.
var codes = map[string]Cause{
	"INVALID": Refused, "STALE": Refused, "WRONGTYPE": Refused, "CROSSSLOT": Refused, "EXECABORT": Refused, "NOPROTO": Refused,
	"NOSCRIPT": Uncached, "NOPERM": Denied, "NOAUTH": Denied, "WRONGPASS": Denied,
	"TRYAGAIN": Migrating, "LOADING": NotNow, "BUSY": NotNow, "CLUSTERDOWN": NotNow,
	"READONLY": Deposed, "MASTERDOWN": Deposed, "REDIRECT": Deposed, "UNBLOCKED": Deposed,
	"OOM": Unwritable, "NOREPLICAS": Unwritable, "MISCONF": Unwritable,
}

// phrases start the errors that have no code of their own.
var phrases = []struct {
	start string
	cause Cause
}{
	{"unknown command", Refused}, {"unknown subcommand", Refused}, {"Unknown subcommand", Refused}, {"wrong number of arguments", Refused},
	{"max number of clients", Unwritable}, {"WAIT cannot be used with replica", Deposed},
	{"Script attempted to access a non local key", Migrating}, {"Lua script attempted to access a non local key", Migrating},
	{"Attempted to access a non local key", Migrating},
	{"Script attempted to access a slot ", NotNow},                                         // that is being trimmed, or is not served
	{"Can not execute a command '", NotNow}, {"Can not execute a write command '", NotNow}, // while the cluster is down
	{"Script attempted to execute a command while the cluster is down", NotNow},
	{"Script attempted to execute a write command while the cluster is down", NotNow},
	{"Lua script attempted to execute a command while the cluster is down", NotNow},
	{"Lua script attempted to execute a write command while the cluster is down", NotNow},
	{"ACL failure in script", Denied}, {"The user executing the script", Denied},
}

// Classify classifies an error from rueidis.
func Classify(err error) Fault {
	if _, ok := errors.AsType[*rueidis.RedisError](err); ok {
		return ClassifyReply(err)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" || errors.Is(err, rueidis.ErrNoSlot) {
		return Fault{Cause: Unsent, Err: err}
	}
	return Fault{Cause: Unanswered, MaybeRan: true, Err: err}
}

// ClassifyReply classifies an error that the server sent, whose text lacks a leading "ERR ".
// The request may have run unless the error is known to mean that it did not.
func ClassifyReply(err error) Fault {
	whole := err.Error()
	if reply, ok := errors.AsType[*rueidis.RedisError](err); ok {
		whole = reply.Error()
	}
	text := trace.ReplaceAllString(whole, "")
	inScript := text != whole
	if m := redirect.FindStringSubmatch(whole); m != nil {
		return Fault{Cause: Redirected, Err: err, Node: net.JoinHostPort(m[2], m[3]), Asking: m[1] == "ASK"}
	}
	code, _, _ := strings.Cut(text, " ")
	cause, known := codes[code]
	for _, p := range phrases {
		if !known && strings.HasPrefix(text, p.start) {
			cause, known = p.cause, true
		}
	}
	switch {
	case code == "UNKNOWN", inScript && !known:
		return Fault{Cause: Refused, MaybeRan: true, Err: err}
	case !known:
		return Fault{Cause: Unrecognised, MaybeRan: true, Err: err}
	}
	// A server that takes no writes stops a script at its first.
	ran := inScript && cause != Unwritable && cause != Deposed
	return Fault{Cause: cause, MaybeRan: ran, Err: err, DeniesEveryKey: cause == Denied && !strings.Contains(text, " to access ")}
}

// Outage reports whether waiting could cure the fault.
func (f Fault) Outage() bool { return f.Cause >= Unsent }

// RefusesCommand reports whether the server, or the user's ACL, does not offer the command.
func (f Fault) RefusesCommand() bool {
	return f.Cause == Refused || f.Cause == Unrecognised || Code(f.Err) == "NOPERM"
}

// Moving reports whether the request's slot is being moved to another node.
func (f Fault) Moving() bool { return f.Cause == Migrating || f.Asking }

// Explain returns one of our errors: ErrUnavailable if waiting could cure the fault, ErrInvalid if
// one of our scripts refused its input.
func (f Fault) Explain() error {
	err, text := f.Err, f.Err.Error()
	switch {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		// Not wrapped: the deadline was ours or, on a shared connection, somebody else's.
		return fmt.Errorf("%w (%s)", errs.ErrSilent, text)
	case strings.HasPrefix(text, "INVALID "):
		return store.Refusal(text)
	case f.Cause == Denied && (f.MaybeRan || strings.HasPrefix(text, "NOPERM ")):
		err = errs.Both(errs.ErrDenied, err)
	case !f.Outage():
		err = fmt.Errorf("redis refused: %w", err)
	}
	if f.Outage() || f.Transient {
		return errs.Both(errs.ErrUnavailable, err)
	}
	return err
}

// Explain is Judge and then Explain. It returns nil for nil.
func Explain(err error) error {
	if err == nil {
		return nil
	}
	return Classify(err).Explain()
}

// Code returns the first word of an error that the server sent, or "" for any other error.
func Code(err error) (code string) {
	if reply, ok := errors.AsType[*rueidis.RedisError](err); ok {
		code, _, _ = strings.Cut(reply.Error(), " ")
	}
	return code
}

// SentBy completes a redirect that has no host, which means that of the node at addr, who sent it.
func (f Fault) SentBy(addr string) Fault {
	if port, ok := strings.CutPrefix(f.Node, ":"); ok {
		host, _, _ := net.SplitHostPort(addr)
		f.Node = net.JoinHostPort(host, port)
	}
	return f
}

// WithoutTrace returns the text of an error without what a server adds to one that a script raised.
func WithoutTrace(text string) string { return trace.ReplaceAllString(text, "") }
