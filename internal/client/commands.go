package client

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/store"
)

// Command is what the server says of one of the user's commands. The zero Command means that the
// server says nothing, as when the user may not run COMMAND.
type Command struct {
	Writes bool

	source            commandSource
	arity             int64
	notInScripts      bool
	subcommands       map[string]Command // by their names in upper case
	first, last, step int64              // where its keys are
	irregular         bool               // only the server can find them
}

// commandSource is what kind of answer COMMAND INFO gave.
type commandSource uint8

const (
	undescribed commandSource = iota
	unlisted                  // the server does not know the command
	fromRedis6                // without subcommands; this server's scripts cannot ask about the ACL
	fromRedis7
)

// objection returns why, by the server's description, a script could not start the command; or "".
func (c Command) objection(words []string) string {
	switch {
	case c.source == undescribed:
		return ""
	case c.source == unlisted:
		return store.UnknownCommand
	case !store.FitsArity(c.arity, words):
		return store.WrongArity
	case len(c.subcommands) > 0 && len(words) > 1:
		subcommand, known := c.subcommands[strings.ToUpper(words[1])]
		if !known {
			return store.UnknownSubcommand
		}
		return subcommand.objection(words)
	case c.notInScripts:
		return store.NotInScripts
	}
	return ""
}

// countAt gives, for the commands that count their keys, the place of that count.
var countAt = map[string]int{
	"ZUNIONSTORE": 2, "ZINTERSTORE": 2, "ZDIFFSTORE": 2, "ZUNION": 1, "ZINTER": 1, "ZDIFF": 1,
	"ZINTERCARD": 1, "SINTERCARD": 1, "LMPOP": 1, "ZMPOP": 1,
}

// declined reports whether err is the server's refusal of a question, rather than an outage or the
// end of the call.
func declined(ctx context.Context, err error) bool {
	if err == nil || ctx.Err() != nil || errors.Is(err, errs.ErrClosed) {
		return false
	}
	return !errors.Is(err, errs.ErrUnavailable) || errors.Is(err, errs.ErrDenied)
}

// KeysOf returns the keys that a command uses. It asks the primary of near about each name of a
// command once, and about the few whose keys have no fixed place each time. A command that the
// server does not know has no keys.
func (c *Client) KeysOf(ctx context.Context, near string, words []string) (Command, []string, error) {
	name := strings.ToUpper(words[0])
	command, err := c.command(ctx, near, name)
	if err != nil {
		return command, nil, err
	}
	var found []string
	last := command.last
	if last < 0 {
		last += int64(len(words))
	}
	for i := command.first; i > 0 && i <= min(last, int64(len(words))-1); i += max(command.step, 1) {
		found = append(found, words[i])
	}
	if at := countAt[name]; at > 0 && at < len(words) {
		n, _ := strconv.Atoi(words[at])
		return command, append(found, words[at+1:][:max(min(n, len(words)-at-1), 0)]...), nil
	}
	if command.irregular && len(words) > 1 {
		listed, err := c.Do(ctx, store.Request{Keys: []string{near}, Args: append([]string{"COMMAND", "GETKEYS"}, words...)})
		if err != nil && !declined(ctx, err) {
			return command, nil, err
		}
		if listed.Raw.IsArray() {
			found, _ = listed.Raw.AsStrSlice()
		}
	}
	return command, found, nil
}

// command returns the description of the named command.
func (c *Client) command(ctx context.Context, near, name string) (Command, error) {
	cached, _ := c.commands.Load(name)
	if command, known := cached.(Command); known {
		return command, nil
	}
	info, err := c.Do(ctx, store.Request{Keys: []string{near}, Args: []string{"COMMAND", "INFO", name}})
	// Where the user may not ask, one server does without. A Cluster cannot.
	if declined(ctx, err) && c.rdb.Mode() != rueidis.ClientModeCluster {
		c.commands.Store(name, Command{})
		return Command{}, nil
	}
	if err != nil {
		return Command{}, err
	}
	rows, _ := info.Raw.ToArray()
	if len(rows) != 1 {
		return Command{}, nil
	}
	if rows[0].IsNil() {
		return Command{source: unlisted}, nil // It is not remembered, because a module may yet add it.
	}
	_, command := describe(rows[0])
	c.commands.Store(name, command)
	return command, nil
}

// describe reads a row of COMMAND INFO: name, arity, flags, first key, last key, step, and
// on Redis 7 four more fields, of which the last is the subcommands.
func describe(row rueidis.RedisMessage) (name string, command Command) {
	fields, _ := row.ToArray()
	if len(fields) < 6 {
		return "", command
	}
	name, _ = fields[0].ToString()
	command.source = fromRedis6
	command.arity, _ = fields[1].AsInt64()
	flags, _ := fields[2].AsStrSlice()
	command.Writes = slices.Contains(flags, "write")
	command.irregular = slices.Contains(flags, "movablekeys")
	command.notInScripts = slices.Contains(flags, "noscript")
	command.first, _ = fields[3].AsInt64()
	command.last, _ = fields[4].AsInt64()
	command.step, _ = fields[5].AsInt64()
	if len(fields) < 10 {
		return name, command
	}
	command.source = fromRedis7
	command.subcommands = map[string]Command{}
	rows, _ := fields[9].ToArray()
	for _, row := range rows {
		fullName, subcommand := describe(row)
		_, ownName, _ := strings.Cut(fullName, "|")
		command.subcommands[strings.ToUpper(ownName)] = subcommand
		command.irregular = true
	}
	return name, command
}
