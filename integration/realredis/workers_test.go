package realredis_test

import (
	"context"
	"strconv"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
)

// holdJob takes a primitive and a name, and holds it with a short lease until it is killed.
var holdJob = harness.Job{Name: "hold", Run: func(child *harness.Child) error {
	c, err := child.Client()
	if err != nil {
		return err
	}
	return primitives.Named(child.Args[0]).Open(c, child.Args[1], watchdog(short)).Do(context.Background(), func(context.Context) error {
		child.Say("held")
		child.Hear()
		return nil
	})
}}

// waitJob takes a number of clients, a number of goroutines for each, and then pairs of a
// primitive and a name, on each of which they all wait. It says how each wait ended, and
// answers any line with the processor time that it has used.
var waitJob = harness.Job{Name: "wait", Run: func(child *harness.Child) error {
	clients, err := strconv.Atoi(child.Args[0])
	if err != nil {
		return err
	}
	goroutines, err := strconv.Atoi(child.Args[1])
	if err != nil {
		return err
	}
	for range clients {
		c, err := child.Client()
		if err != nil {
			return err
		}
		for pairs := child.Args[2:]; len(pairs) > 0; pairs = pairs[2:] {
			for range goroutines {
				go func() {
					child.Say("ended: %v", primitives.Named(pairs[0]).Open(c, pairs[1]).Do(context.Background(), nothing))
				}()
			}
		}
	}
	for _, ok := child.Hear(); ok; _, ok = child.Hear() {
		used, err := processorTime()
		if err != nil {
			return err
		}
		child.Say("%s", used)
	}
	return nil
}}

// holdUntilKilled is the body of a worker that acquires something and then waits.
func holdUntilKilled(child *harness.Child, acquire func(context.Context, *rcoord.Client) error) error {
	c, err := child.Client(rcoord.WithWatchdogTTL(short))
	if err != nil {
		return err
	}
	if err := acquire(context.Background(), c); err != nil {
		return err
	}
	child.Say("held")
	child.Hear()
	return nil
}
