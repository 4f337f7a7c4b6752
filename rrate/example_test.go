package rrate_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/support/exampleenv"
	"github.com/rcoord/rcoord/rrate"
)

// Each user may try to log in three times, and then once in 20 minutes.
func Example() {
	c, stop := exampleenv.Client() // In your program: rcoord.New or rcoord.Dial.
	defer stop()

	for _, user := range []string{"ann", "ann", "ann", "ann", "bob"} {
		r, err := rrate.New(c, "login:"+user, 3, time.Hour).Allow(context.Background(), 1)
		switch {
		case err != nil:
			log.Fatal(err)
		case r.Allowed:
			fmt.Println(user, "has", r.Remaining, "left")
		default:
			fmt.Println(user, "must wait", r.RetryAfter.Round(time.Minute))
		}
	}
	// Output:
	// ann has 2 left
	// ann has 1 left
	// ann has 0 left
	// ann must wait 20m0s
	// bob has 2 left
}

// A partner takes 100 messages in any hour. A batch whose turn would come too late fails at once.
func ExampleLimiter_Wait() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	partner := rrate.NewWindow(c, "partner", 100, time.Hour)
	for _, batch := range []int64{60, 60, 40} {
		switch err := partner.Wait(ctx, batch); {
		case errors.Is(err, rcoord.ErrNotAcquired):
			fmt.Println("put off", batch)
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Println("sent", batch)
		}
	}
	// Output:
	// sent 60
	// put off 60
	// sent 40
}
