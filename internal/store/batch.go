package store

import (
	"slices"
	"strconv"
	"strings"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/keys"
)

// Batch is the user's commands for one Exec, each as its words.
type Batch [][]string

// maxWords keeps a command within what Lua's unpack can take.
const maxWords = 7900

// connectionCommands are allowed in no script, and MULTI runs them at once instead of queueing them.
var connectionCommands = []string{"MULTI", "EXEC", "DISCARD", "WATCH", "RESET", "QUIT", "POST", "HOST:"}

// Check returns an ErrInvalid for a command that Exec cannot run on any server.
func (b Batch) Check() error {
	for i, words := range b {
		if len(words) == 0 || words[0] == "" {
			return errs.Invalid("command %d is empty", i)
		}
		if len(words) > maxWords {
			return errs.Invalid("command %d has %d words; a script can pass on %d", i, len(words), maxWords)
		}
		name := strings.ToUpper(words[0])
		switch {
		case name == "SELECT", name == "SWAPDB", name == "FLUSHDB", name == "FLUSHALL":
			return errs.Invalid("command %d is %s, which would part the commands from the lock", i, name)
		case slices.Contains(connectionCommands, name), strings.HasSuffix(name, "SUBSCRIBE"):
			return b.Refuse(i, NotInScripts)
		case (name == "XREAD" || name == "XREADGROUP") && hasBlockOption(words[1:]):
			return b.Refuse(i, "a script cannot block; leave out BLOCK")
		}
	}
	return nil
}

// hasBlockOption reads the options of XREAD or XREADGROUP. A group or a stream may be named "block".
func hasBlockOption(options []string) bool {
	for i := 0; i < len(options); i++ {
		switch strings.ToUpper(options[i]) {
		case "BLOCK":
			return true
		case "STREAMS":
			return false
		case "GROUP":
			i += 2
		}
	}
	return false
}

// The reasons for which a server would not start a command in a script.
const (
	UnknownCommand    = "unknown command"
	UnknownSubcommand = "unknown subcommand"
	WrongArity        = "wrong number of arguments"
	NotInScripts      = "it is not allowed in a script"
)

// Refuse returns the error for a batch that is not run because of its command i.
func (b Batch) Refuse(i int, reason string) error {
	return errs.Invalid("command %d (%.40q) is refused, so none has run: %s", i, b[i][0], reason)
}

// FitsArity reports whether a command has the right number of words. An arity is that number, or
// minus the least number.
func FitsArity(arity int64, words []string) bool {
	if arity < 0 {
		return int64(len(words)) >= -arity
	}
	return int64(len(words)) == arity
}

// What Redis 6.2 queues in MULTI although a script cannot run it. That version no longer changes.
var (
	notInRedis6Scripts = strings.Fields(`ACL AUTH BGREWRITEAOF BGSAVE BLMOVE BLPOP BRPOP BRPOPLPUSH BZPOPMAX BZPOPMIN
		CLIENT CONFIG DEBUG EVAL EVALSHA FAILOVER HELLO LATENCY MODULE MONITOR PSYNC REPLCONF REPLICAOF ROLE SAVE SCRIPT
		SHUTDOWN SLAVEOF SYNC UNWATCH WAIT`)
	redis6Subcommands = map[string]map[string]int64{
		"MEMORY": {"DOCTOR": 2, "HELP": 2, "MALLOC-STATS": 2, "PURGE": 2, "STATS": 2, "USAGE": -3},
		"OBJECT": {"ENCODING": 3, "FREQ": 3, "HELP": 2, "IDLETIME": 3, "REFCOUNT": 3},
		"PUBSUB": {"CHANNELS": -2, "HELP": 2, "NUMPAT": 2, "NUMSUB": -2},
		"XGROUP": {"CREATE": -5, "CREATECONSUMER": 5, "DELCONSUMER": 5, "DESTROY": 4, "HELP": 2, "SETID": -5},
		"XINFO":  {"CONSUMERS": 4, "GROUPS": 3, "HELP": 2, "STREAM": -3},
	}
)

// CheckForRedis6 returns an ErrInvalid for a command that a script of Redis 6.2 cannot run, and that
// its MULTI would not refuse.
func (b Batch) CheckForRedis6() error {
	for i, words := range b {
		name := strings.ToUpper(words[0])
		if slices.Contains(notInRedis6Scripts, name) {
			return b.Refuse(i, NotInScripts)
		}
		subcommands := redis6Subcommands[name]
		if subcommands == nil || len(words) < 2 {
			continue
		}
		arity, known := subcommands[strings.ToUpper(words[1])]
		if !known {
			return b.Refuse(i, UnknownSubcommand)
		}
		if !FitsArity(arity, words) {
			return b.Refuse(i, WrongArity)
		}
	}
	return nil
}

// appendTo appends each command's number of words, and the words.
func (b Batch) appendTo(args []string) []string {
	for _, words := range b {
		args = append(args, strconv.Itoa(len(words)))
		args = append(args, words...)
	}
	return args
}

var dryRun = read("ops/dryrun")[0]

// DryRun tries the batch in a script that cannot write, on the primary of key. It needs Redis 7.
// The reply lists each command's error, or an empty text.
func (b Batch) DryRun(key string) Request {
	return Request{Keys: []string{key}, Args: b.appendTo([]string{"EVAL_RO", dryRun, "1", key})}
}

// Exec runs a batch, which uses the touched keys, if the claim is held. The reply lists the commands'.
//
// With checkACL the script first asks whether the user may run every command. Redis 7.0 does not
// check a command's arity before it answers that, so the caller must have.
func (c Claim) Exec(b Batch, touched []string, checkACL bool) Request {
	// While a slot moves, Redis aborts a script that uses a key which it has deleted. But it does not
	// start a script that declares a missing key, so this key makes the batch wait for the move to end.
	neverExists := keys.Stem(c.Key) + "missing"
	declared := append([]string{neverExists}, touched...)
	args := b.appendTo(c.args(flag(checkACL)))
	return Request{Script: c.exec, Keys: c.keys(declared...), Args: args, Acked: true, NotIdempotent: true}
}

// flag is a boolean as scripts take it.
func flag(set bool) string {
	if set {
		return "1"
	}
	return "0"
}
