package sender

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/topology"
)

var (
	// nameless matches the servers' ways of refusing a script some command, without saying which.
	nameless = regexp.MustCompile(`(?i)unknown (redis )?command called from|command is not allowed from|script can't run this command`)
	needed   = regexp.MustCompile(`\b(?:call|try)\('([A-Z]+)'`)
)

// lacking returns those of its arguments that a script may not call. It calls each without
// arguments, so that none can write.
const lacking = `local lacks = {}
for i = 2, #ARGV do
  local reply = redis.pcall(ARGV[i])
  if type(reply) == 'table' and reply.err and not string.find(reply.err, 'number of arg') then lacks[#lacks + 1] = ARGV[i] end
end
return lacks`

// rewordedError is a server's error without the Lua in it.
type rewordedError struct {
	text  string
	reply error
}

func (e rewordedError) Error() string { return e.text }
func (e rewordedError) Unwrap() error { return e.reply }

// explainMissingCommands makes the errors of a server that lacks a command name that command.
func (p *pipeline) explainMissingCommands(ctx context.Context, via topology.Doer) {
	var asked *store.Script
	var lacks []string
	for i := range p.attempts {
		a := &p.attempts[i]
		if a.fault.Err == nil || a.call.Script == nil {
			continue
		}
		text := a.fault.Err.Error()
		if named, _, cut := strings.Cut(text, ", with args beginning with"); cut {
			a.fault.Err = rewordedError{named, a.fault.Err}
		} else if nameless.MatchString(text) {
			if asked != a.call.Script {
				asked, lacks = a.call.Script, lacksOf(ctx, via, p.lane.rdb.B(), a)
			}
			if text = rediserr.WithoutTrace(text); len(lacks) > 0 {
				text = "a script may not call " + strings.Join(lacks, ", ") + " on this server: " + text
			}
			a.fault.Err = rewordedError{text, a.fault.Err}
		} else if a.fault.Cause == rediserr.Denied {
			a.fault.Err = rewordedError{rediserr.WithoutTrace(text), a.fault.Err}
		}
	}
}

func lacksOf(ctx context.Context, via topology.Doer, b rueidis.Builder, a *attempt) []string {
	var commands []string
	for _, m := range needed.FindAllStringSubmatch(a.call.Script.Body, -1) {
		commands = append(commands, m[1])
	}
	slices.Sort(commands)
	probe := b.Eval().Script(lacking).Numkeys(1).Key(a.keys[0]).Arg("lacks").Arg(slices.Compact(commands)...).Build()
	lacks, _ := via.DoMulti(ctx, probe)[0].AsStrSlice()
	return lacks
}
