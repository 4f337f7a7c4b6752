package store

import (
	"strconv"

	"github.com/rcoord/rcoord/internal/keys"
)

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

// Exec runs a batch, which uses the touched keys, if the claim is held. The reply lists the
// replies of its commands.
//
// With checkACL the script first asks whether the user may run every command. Redis 7.0 does not
// check a command's arity before it answers that, so the caller must have checked it.
func (c Claim) Exec(b Batch, touched []string, checkACL bool) Request {
	// While a slot moves, Redis aborts a script that uses a key which it has deleted. But it does not
	// start a script that declares a missing key, so this key makes the batch wait for the move to end.
	neverExists := keys.Stem(c.Key) + "missing"
	declared := append([]string{neverExists}, touched...)
	args := b.appendTo(c.args(flag(checkACL)))
	return Request{Script: c.holds.exec, Keys: c.keys(declared...), Args: args, Acked: true, NotIdempotent: true}
}
