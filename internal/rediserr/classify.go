package rediserr

import (
	"errors"
	"net"
	"regexp"
	"strings"

	"github.com/redis/rueidis"
)

var (
	// scriptTrace matches what the servers put before and after an error that was raised inside a script.
	scriptTrace = regexp.MustCompile(`^(Error running script \([^)]*\): )?(@?user_script: ?\d+: )+-?(ERR )?| script: ([0-9a-f]{40}, )?on @?user_script:\d+\.$`)
	// redirect matches MOVED and ASK. Its groups are the code, the host without brackets, and the port.
	redirect = regexp.MustCompile(`^(MOVED|ASK) \d+ \[?(\S*?)\]?:(\d+)$`)
)

// codes are the first words of the errors that are known to mean that the command did not run.
var codes = map[string]Cause{
	"INVALID":     Rejected,
	"STALE":       Rejected,
	"WRONGTYPE":   Rejected,
	"CROSSSLOT":   Rejected,
	"EXECABORT":   Rejected,
	"NOPROTO":     Rejected,
	"NOSCRIPT":    Uncached,
	"NOPERM":      Denied,
	"NOAUTH":      Denied,
	"WRONGPASS":   Denied,
	"TRYAGAIN":    Migrating,
	"LOADING":     NotNow,
	"BUSY":        NotNow,
	"CLUSTERDOWN": NotNow,
	"READONLY":    Deposed,
	"MASTERDOWN":  Deposed,
	"REDIRECT":    Deposed,
	"UNBLOCKED":   Deposed,
	"OOM":         Unwritable,
	"NOREPLICAS":  Unwritable,
	"MISCONF":     Unwritable,
}

// phrases are the beginnings of such errors that have no code of their own.
var phrases = []struct {
	start string
	cause Cause
}{
	{"unknown command", Rejected},
	{"unknown subcommand", Rejected},
	{"Unknown subcommand", Rejected},
	{"wrong number of arguments", Rejected},
	{"max number of clients", Unwritable},
	{"WAIT cannot be used with replica", Deposed},
	{"ACL failure in script", Denied},
	{"The user executing the script", Denied},

	{"Script attempted to access a non local key", Migrating},
	{"Lua script attempted to access a non local key", Migrating},
	{"Attempted to access a non local key", Migrating},

	// The slot is being trimmed, or is not served.
	{"Script attempted to access a slot ", NotNow},

	// The Cluster is down.
	{"Can not execute a command '", NotNow},
	{"Can not execute a write command '", NotNow},
	{"Script attempted to execute a command while the cluster is down", NotNow},
	{"Script attempted to execute a write command while the cluster is down", NotNow},
	{"Lua script attempted to execute a command while the cluster is down", NotNow},
	{"Lua script attempted to execute a write command while the cluster is down", NotNow},
}

// Classify classifies an error from rueidis.
func Classify(err error) Fault {
	if _, isReply := errors.AsType[*rueidis.RedisError](err); isReply {
		return ClassifyReply(err)
	}
	if isDialError(err) || errors.Is(err, rueidis.ErrNoSlot) {
		return Fault{Cause: Unsent, Err: err}
	}
	return Fault{Cause: Unanswered, MaybeRan: true, Err: err}
}

func isDialError(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// ClassifyReply classifies an error that the server sent, whose text lacks a leading "ERR ".
// The request may have run unless the error is known to mean that it did not.
func ClassifyReply(err error) Fault {
	whole := err.Error()
	if reply, ok := errors.AsType[*rueidis.RedisError](err); ok {
		whole = reply.Error()
	}
	if match := redirect.FindStringSubmatch(whole); match != nil {
		node := net.JoinHostPort(match[2], match[3])
		return Fault{Cause: Redirected, Err: err, Node: node, Asking: match[1] == "ASK"}
	}
	text := withoutTrace(whole)
	inScript := text != whole
	cause, known := causeOf(text)
	switch {
	case firstWord(text) == "UNKNOWN":
		// With this code our scripts say that they cannot tell what an earlier attempt did.
		return Fault{Cause: Rejected, MaybeRan: true, Err: err}
	case !known && inScript:
		return Fault{Cause: Rejected, MaybeRan: true, Err: err}
	case !known:
		return Fault{Cause: Unrecognised, MaybeRan: true, Err: err}
	}
	// A server that takes no writes stops a script at its first write.
	takesNoWrites := cause == Unwritable || cause == Deposed
	namesKeyOrChannel := strings.Contains(text, " to access ")
	return Fault{
		Cause:          cause,
		MaybeRan:       inScript && !takesNoWrites,
		Err:            err,
		DeniesEveryKey: cause == Denied && !namesKeyOrChannel,
	}
}

func causeOf(text string) (cause Cause, known bool) {
	if cause, known := codes[firstWord(text)]; known {
		return cause, true
	}
	for _, phrase := range phrases {
		if strings.HasPrefix(text, phrase.start) {
			return phrase.cause, true
		}
	}
	return Unrecognised, false
}

// Code returns the first word of an error that the server sent, or "" for any other error.
func Code(err error) string {
	if reply, ok := errors.AsType[*rueidis.RedisError](err); ok {
		return firstWord(reply.Error())
	}
	return ""
}

func firstWord(text string) string {
	word, _, _ := strings.Cut(text, " ")
	return word
}

// withoutTrace removes what a server adds to the text of an error that a script raised.
func withoutTrace(text string) string { return scriptTrace.ReplaceAllString(text, "") }
