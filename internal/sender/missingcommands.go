package sender

import (
	"context"
	"regexp"
	"slices"

	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/topology"
)

// commandInLua finds the commands that one of our scripts calls.
var commandInLua = regexp.MustCompile(`\b(?:call|try)\('([A-Z]+)'`)

// findMissingLua returns those of its arguments that a script may not call. It calls each command
// without arguments, so that none can write.
const findMissingLua = `local lacks = {}
for i = 2, #ARGV do
  local reply = redis.pcall(ARGV[i])
  if type(reply) == 'table' and reply.err and not string.find(reply.err, 'number of arg') then lacks[#lacks + 1] = ARGV[i] end
end
return lacks`

// explainMissingCommands rewords the errors of scripts for a user. If the server has refused a script
// some command without naming it, this asks the server which.
func (p *pipeline) explainMissingCommands(ctx context.Context, path topology.Path) {
	// A run of attempts with the same script needs only one question.
	var askedAbout *store.Script
	var missing []string
	for i := range p.attempts {
		a := &p.attempts[i]
		if a.fault.Err == nil || a.call.Script == nil {
			continue
		}
		if a.fault.RefusesUnnamedCommand() && a.call.Script != askedAbout {
			askedAbout = a.call.Script
			missing = p.findMissingCommands(ctx, path, a)
		}
		a.fault = a.fault.Reworded(missing)
	}
}

// findMissingCommands returns the commands of an attempt's script that the server does not allow it.
func (p *pipeline) findMissingCommands(ctx context.Context, path topology.Path, a *attempt) []string {
	var commands []string
	for _, match := range commandInLua.FindAllStringSubmatch(a.call.Script.Body, -1) {
		commands = append(commands, match[1])
	}
	slices.Sort(commands)
	commands = slices.Compact(commands)
	b := p.lane.sender.network.Builder()
	question := b.Eval().Script(findMissingLua).Numkeys(1).Key(a.keys[0]).Arg("lacks").Arg(commands...).Build()
	missing, _ := path.DoMulti(ctx, question)[0].AsStrSlice()
	return missing
}
