package store

import (
	"slices"
	"strings"
)

// Redis 6.2 queues these commands in MULTI although a script cannot run them, and does not check
// subcommands there. Fixed lists are enough, because that version no longer changes.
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
