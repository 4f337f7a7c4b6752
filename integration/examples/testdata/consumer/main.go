// Command consumer is a user's program. It takes the lock that its arguments name.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/rcoord/rcoord"
	_ "github.com/rcoord/rcoord/pubsub"
	_ "github.com/rcoord/rcoord/rcountdown"
	_ "github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
	_ "github.com/rcoord/rcoord/rsemaphore"
	_ "github.com/rcoord/rcoord/rwatch"
)

func main() {
	c, err := rcoord.Dial(os.Getenv("REDIS_URL"), rcoord.WithLabel("consumer"))
	if err != nil {
		log.Fatal(err)
	}
	mu := rlock.New(c, os.Args[1])
	err = mu.Do(context.Background(), func(ctx context.Context) error {
		status, err := mu.Status(ctx)
		fmt.Println("held by", status.Label)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}
