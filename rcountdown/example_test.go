package rcountdown_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rcoord/rcoord/internal/support/exampleenv"
	"github.com/rcoord/rcoord/rcountdown"
)

func Example() {
	c, stop := exampleenv.Client() // In your program: rcoord.New or rcoord.Dial.
	defer stop()
	ctx := context.Background()

	latch := rcountdown.New(c, "import:7", rcountdown.WithTTL(time.Hour))
	if _, err := latch.TrySetCount(ctx, 3); err != nil {
		log.Fatal(err)
	}

	var imported atomic.Int64
	var workers sync.WaitGroup
	defer workers.Wait()
	for range 3 {
		workers.Go(func() {
			imported.Add(100)
			if err := latch.CountDown(ctx); err != nil {
				log.Fatal(err)
			}
		})
	}

	if err := latch.Wait(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("rows imported:", imported.Load())
	// Output: rows imported: 300
}

// A job that is delivered twice counts once.
func ExampleLatch_Done() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx := context.Background()

	latch := rcountdown.New(c, "import:7")
	if _, err := latch.TrySetCount(ctx, 2); err != nil {
		log.Fatal(err)
	}
	for _, shard := range []string{"east", "east", "west"} {
		if err := latch.Done(ctx, shard); err != nil {
			log.Fatal(err)
		}
		left, err := latch.Count(ctx)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(shard, "is done; left:", left)
	}
	// Output:
	// east is done; left: 1
	// east is done; left: 1
	// west is done; left: 0
}

func ExampleLatch_Abort() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx := context.Background()

	latch := rcountdown.New(c, "import:7")
	if _, err := latch.TrySetCount(ctx, 2); err != nil {
		log.Fatal(err)
	}
	if err := latch.Abort(ctx, "the file is corrupt"); err != nil {
		log.Fatal(err)
	}
	fmt.Println(errors.Is(latch.Wait(ctx), rcountdown.ErrAborted))
	// Output: true
}
