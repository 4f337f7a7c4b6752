package main

import (
	"context"
	"errors"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rcoord/rcoord/cmd/rcoord/internal/screen"
	"github.com/rcoord/rcoord/cmd/rcoord/internal/survey"
	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/store"
)

const patternHelp = `PATTERN is a glob for the name without its prefix: * ? [a-z] [^a-z], and \ to escape.
Each listing SCANs every primary, so its cost grows with the number of keys there.
It looks into about 10,000 of those that match, and says so if that leaves some out.`

// listKeys is how many keys a listing looks into without --all.
const listKeys = 10_000

func (a *app) list() *cobra.Command {
	var asJSON, all bool
	summary := "List the " + plurals(store.Forms()) + " in use"
	cmd := &cobra.Command{
		Use:     "list [PATTERN]",
		Short:   summary,
		Long:    summary + ", by name.\n\n" + patternHelp,
		Example: `  rcoord list 'sku:*' --json`,
		Args:    between(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			list, err := a.newLister(cmd.Context(), optional(args, 0, "*"), all)
			if err != nil {
				return err
			}
			listing, err := list(cmd.Context())
			if err != nil {
				return err
			}
			return printListing(listing, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	cmd.Flags().BoolVar(&all, "all", false, allHelp)
	return cmd
}

const allHelp = "look into every key that matches, however many"

// lister makes a new listing each time that it is called.
type lister func(context.Context) (survey.Listing, error)

func (a *app) newLister(ctx context.Context, glob string, all bool) (lister, error) {
	pattern, err := survey.ParsePattern(glob)
	if err != nil {
		return nil, err
	}
	c, err := a.server.connect(ctx)
	if err != nil {
		return nil, err
	}
	effort := survey.Effort{Keys: listKeys}
	if all {
		effort.Keys = math.MaxInt
	}
	return func(ctx context.Context) (survey.Listing, error) {
		return survey.List(ctx, (*client.Client)(c), pattern, effort)
	}, nil
}

// omission says what a listing may lack, if anything.
func omission(listing survey.Listing) string {
	if len(listing.Skipped) == 0 {
		return ""
	}
	unmarked := func(form store.Form) bool { return form.Marker == "" }
	sortedSets := slices.DeleteFunc(store.Forms(), unmarked)
	byRedisType := strings.NewReplacer("string", "NewSetNX locks", "hash", "other locks", "zset", plurals(sortedSets))
	missing := byRedisType.Replace(strings.Join(listing.Skipped, ", "))
	return "too many keys match: " + missing + " that nobody waits for may be missing; give a PATTERN, --prefix or --all"
}

// plurals names several forms, as in "locks, counters and latches".
func plurals(forms []store.Form) string {
	var names []string
	for _, form := range forms {
		if form.Plural != "" {
			names = append(names, form.Plural)
		}
	}
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " and " + names[last]
}

func printListing(listing survey.Listing, asJSON bool) error {
	if text := omission(listing); text != "" {
		warn(errors.New(text))
	}
	if asJSON {
		return screen.JSON(os.Stdout, listing.Entries)
	}
	return printLines(table(listing.Entries))
}
