package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rcoord/rcoord/cmd/rcoord/internal/screen"
	"github.com/rcoord/rcoord/cmd/rcoord/internal/survey"
	"github.com/rcoord/rcoord/internal/client"
)

// How long a press of Tab may wait for the server, and how many keys it may look into.
const (
	completionPatience = 2 * time.Second
	completionKeys     = 500
)

func misuse(format string, args ...any) error {
	return exit{statusUsage, fmt.Errorf(format, args...)}
}

// between accepts from least to most arguments.
func between(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return misuse("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// nameAndCommand insists on the dashes, so that a command's flags are never taken for ours, and
// an empty, unquoted $NAME does not make the command the name.
func nameAndCommand(cmd *cobra.Command, args []string) error {
	if cmd.Flags().Changed("command") {
		return between(1, 1)(cmd, args)
	}
	if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
		return misuse("usage: %s", cmd.UseLine())
	}
	return nil
}

// flockNames accepts flock's long flags for ours.
func flockNames(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	ours := map[string]string{"timeout": "wait", "nonblock": "no-wait", "nonblocking": "no-wait", "nb": "no-wait", "conflict-exit-code": "busy-status"}
	return pflag.NormalizedName(cmp.Or(ours[name], name))
}

// requireVerb makes a missing or misspelt subcommand an error. Cobra would print help and
// succeed, which to a script looks as if "latch wiat" had waited.
func requireVerb(cmd *cobra.Command) {
	cmd.RunE = func(*cobra.Command, []string) error {
		var verbs []string
		for _, verb := range cmd.Commands() {
			verbs = append(verbs, verb.Name())
		}
		return misuse("usage: %s %s", cmd.CommandPath(), strings.Join(verbs, "|"))
	}
}

// atLeast refuses a duration flag that was given with less than least.
func atLeast(cmd *cobra.Command, flag string, least time.Duration) error {
	if d := *cmd.Flag(flag).Value.(duration).value; cmd.Flags().Changed(flag) && d < least {
		return misuse("--%s is %s; it must be at least %s", flag, d, least)
	}
	return nil
}

// completeName offers the names in use for the first argument.
func (a *app) completeName(cmd *cobra.Command, args []string, start string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		if cmd.Flags().Lookup("kill-after") != nil { // What follows is a command line.
			return nil, cobra.ShellCompDirectiveDefault
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionPatience)
	defer cancel()
	var listing survey.Listing
	if c, err := a.server.connect(ctx); err == nil {
		pattern, _ := survey.ParsePattern(survey.Quote(start) + "*")
		listing, _ = survey.List(ctx, (*client.Client)(c), pattern, survey.Effort{Keys: completionKeys, Time: completionPatience / 2})
	}
	var names []string
	for _, e := range listing.Entries {
		if screen.Escape(e.Name) == e.Name {
			names = append(names, e.Name+"\t"+e.Kind)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// completeNoFiles keeps the shell from offering files for the arguments and flags that are none.
func completeNoFiles(cmd *cobra.Command) {
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if kind, _ := pflag.UnquoteUsage(flag); kind != "file" {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.NoFileCompletions) // It fails only for a flag that has one.
		}
	})
	for _, sub := range cmd.Commands() {
		completeNoFiles(sub)
	}
}

// optional returns the argument at i, or otherwise if there is none.
func optional(args []string, i int, otherwise string) string {
	if i < len(args) {
		return args[i]
	}
	return otherwise
}
