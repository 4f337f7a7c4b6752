package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/cmd/rcoord/internal/screen"
	"github.com/rcoord/rcoord/cmd/rcoord/internal/survey"
	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/handle"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/rlock"
)

func (a *app) unlock() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "unlock --force NAME",
		Short: "Free a lock, whoever holds it",
		Long: `Free a lock, whoever holds it, and pass it to the next waiter.

The holder may still be running: it is told of its loss, but the next one does not wait for that.
A ronce key whose function is running is freed in the same way; a result that is kept is not removed.
Any plain string at NAME counts as a SETNX lock, and is deleted.`,
		Args:              between(1, 1),
		ValidArgsFunction: a.completeName,
		RunE: func(cmd *cobra.Command, args []string) error {
			if !force {
				return misuse("unlock takes the lock from a holder that may still be running; confirm with --force")
			}
			c, err := a.server.connect(cmd.Context())
			if err != nil {
				return err
			}
			before, err := survey.Describe(cmd.Context(), (*client.Client)(c), args[0])
			if err != nil {
				return err
			}
			freed, err := forceUnlock(cmd.Context(), c, args[0], before)
			if err != nil {
				return err
			}
			text := fmt.Sprintf("%q was not locked", args[0])
			if freed {
				text = fmt.Sprintf("unlocked %q", args[0])
			}
			if freed && before.Holders > 0 {
				text += ", last seen held by " + holder(before)
			}
			return printLines([]string{screen.Escape(text)})
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "confirm (required)")
	return cmd
}

// forceUnlock frees the lock or the run of ronce at a name, and reports whether there was one.
func forceUnlock(ctx context.Context, c *rcoord.Client, name string, found survey.Entry) (bool, error) {
	if found.Kind != survey.Once {
		return rlock.New(c, name).ForceUnlock(ctx)
	}
	s := handle.NewSpec(c, store.Once, name)
	return handle.Call(ctx, &s, "force unlock", func() (bool, error) {
		runs, err := s.Number(ctx, s.Object.ForceRun())
		return runs == 1, err
	})
}
