package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/rcoord/rcoord/cmd/rcoord/internal/screen"
	"github.com/rcoord/rcoord/cmd/rcoord/internal/survey"
	"github.com/rcoord/rcoord/internal/core"
)

const patternHelp = `PATTERN is a glob for the name without its prefix: * ? [a-z] [^a-z], and \ to escape.
Each listing SCANs every primary, so its cost grows with the number of keys there.`

func (a *app) list() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list [PATTERN]",
		Short:   "List the locks, semaphores, counters and latches in use",
		Long:    "List the locks, semaphores, counters and latches in use, by name.\n\n" + patternHelp,
		Example: `  rcoord list 'sku:*' --json`,
		Args:    between(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			list, err := a.lister(cmd.Context(), optional(args, 0, "*"))
			if err != nil {
				return err
			}
			entries, err := list(cmd.Context())
			if err != nil {
				return err
			}
			return printEntries(entries, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

type lister func(context.Context) ([]survey.Entry, error)

func (a *app) lister(ctx context.Context, glob string) (lister, error) {
	pattern, err := survey.ParsePattern(glob)
	if err != nil {
		return nil, err
	}
	client, err := a.server.connect(ctx)
	return func(ctx context.Context) ([]survey.Entry, error) {
		return survey.List(ctx, (*core.Core)(client), pattern)
	}, err
}

func printEntries(entries []survey.Entry, asJSON bool) error {
	if asJSON {
		return screen.JSON(os.Stdout, entries)
	}
	return printLines(table(entries))
}
