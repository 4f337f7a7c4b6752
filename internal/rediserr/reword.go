package rediserr

import (
	"regexp"
	"strings"
)

// quotedArgs follows the name in the error for an unknown command. For EVAL, what comes next is Lua.
const quotedArgs = ", with args beginning with"

// unnamedCommand matches the errors with which servers refuse a script some command, without saying which.
var unnamedCommand = regexp.MustCompile(`(?i)unknown (redis )?command called from|command is not allowed from|script can't run this command`)

// rewordedError is a server's error with a text that is easier to read.
type rewordedError struct {
	text  string
	reply error
}

func (e rewordedError) Error() string { return e.text }
func (e rewordedError) Unwrap() error { return e.reply }

// RefusesUnnamedCommand reports whether the server refused a script some command, without saying which.
func (f Fault) RefusesUnnamedCommand() bool {
	text := f.Err.Error()
	return !strings.Contains(text, quotedArgs) && unnamedCommand.MatchString(text)
}

// Reworded returns the fault of a script, with the Lua removed from the text of a refusal. If the fault
// RefusesUnnamedCommand, the text names the commands in missing.
func (f Fault) Reworded(missing []string) Fault {
	text := f.Err.Error()
	beforeArgs, _, quotesArgs := strings.Cut(text, quotedArgs)
	unnamed := f.RefusesUnnamedCommand()
	switch {
	case quotesArgs:
		text = beforeArgs
	case unnamed && len(missing) > 0:
		text = "a script may not call " + strings.Join(missing, ", ") + " on this server: " + withoutTrace(text)
	case unnamed || f.Cause == Denied:
		text = withoutTrace(text)
	default:
		return f
	}
	f.Err = rewordedError{text: text, reply: f.Err}
	return f
}
