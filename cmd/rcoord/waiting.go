package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/cmd/rcoord/internal/child"
	"github.com/rcoord/rcoord/cmd/rcoord/internal/screen"
	"github.com/rcoord/rcoord/cmd/rcoord/internal/survey"
	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/task"
)

const (
	showAfter   = 300 * time.Millisecond // Shorter waits show nothing.
	redrawEvery = time.Second
)

// waiting is the flags that limit a wait.
type waiting struct {
	limit      time.Duration
	limited    bool
	none       bool
	busyStatus uint8
}

func (w *waiting) addFlags(cmd *cobra.Command) {
	cmd.Flags().VarP(duration{value: &w.limit, bareSeconds: true}, "wait", "w", "give up after this long, such as 30 (seconds) or 5m (default: never)")
	cmd.Flags().BoolVarP(&w.none, "no-wait", "n", false, "give up at once")
	cmd.Flags().Uint8VarP(&w.busyStatus, "busy-status", "E", statusBusy, "exit with this `status` on giving up; with 0, silently")
}

func (w *waiting) check(cmd *cobra.Command) error {
	if w.none && cmd.Flags().Changed("wait") {
		return misuse("--wait and --no-wait exclude each other")
	}
	w.limited = w.none || cmd.Flags().Changed("wait")
	return atLeast(cmd, "wait", 0)
}

func (w *waiting) options() []rcoord.Option {
	if !w.limited {
		return nil
	}
	return []rcoord.Option{rcoord.WithWait(w.limit)}
}

// gaveUp returns the exit for a wait that ran out, saying what was in the way.
func (w *waiting) gaveUp(ctx context.Context, c *client.Client, name string) error {
	if w.busyStatus == 0 {
		return exit{}
	}
	text := fmt.Sprintf("%q is busy", name)
	if w.limit > 0 {
		text = fmt.Sprintf("gave up on %q after %s", name, w.limit)
	}
	if e, err := glance(ctx, c, name); err == nil && e.Kind != survey.Free {
		text += ": " + obstacle(e)
	}
	return exit{int(w.busyStatus), errors.New(text)}
}

// glance describes a name, unless that would keep the user waiting.
func glance(ctx context.Context, c *client.Client, name string) (survey.Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, redrawEvery)
	defer cancel()
	return survey.Describe(ctx, c, name)
}

// showWait keeps a line about the wait for name on the terminal, until stop has erased it.
func showWait(ctx context.Context, c *client.Client, name string) (stop func()) {
	if !screen.Capable(os.Stderr) {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var showing sync.WaitGroup
	showing.Go(func() {
		began, drawn := time.Now(), false
		for pause := showAfter; task.Sleep(ctx, pause); pause = redrawEvery {
			if !child.Foreground() {
				continue
			}
			state := "Redis is not answering"
			if e, err := glance(ctx, c, name); err == nil {
				state = queueing(e)
			}
			if ctx.Err() == nil {
				screen.Line(os.Stderr, fmt.Sprintf("waiting %s for %s: %s", time.Since(began).Truncate(time.Second), name, state))
				drawn = true
			}
		}
		if drawn && child.Foreground() {
			screen.Line(os.Stderr, "")
		}
	})
	return func() {
		cancel()
		showing.Wait()
	}
}

func queueing(e survey.Entry) string {
	if e.Kind == survey.Latch || e.Ahead < 0 {
		return obstacle(e)
	}
	return fmt.Sprintf("%d ahead, %s", e.Ahead, obstacle(e))
}

// obstacle says what a waiter is waiting for.
func obstacle(e survey.Entry) string {
	switch e.Kind {
	case survey.Free:
		return "changing hands"
	case survey.Latch, survey.Counter:
		return state(e)
	case survey.Semaphore, survey.Shared:
		return fmt.Sprintf("%s, held by %s", state(e), holder(e))
	case "string", survey.Lock:
		if e.TTL < 0 {
			return "held by " + holder(e) + ", with no expiry"
		}
		return fmt.Sprintf("held by %s, lease %s", holder(e), timeLeft(e))
	}
	return "the key holds a " + e.Kind + " that is not a lock"
}
