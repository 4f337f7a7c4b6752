package pubsub_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/rcoord/rcoord/internal/support/exampleenv"
	"github.com/rcoord/rcoord/pubsub"
)

func Example() {
	c, stop := exampleenv.Client() // In your program: rcoord.New or rcoord.Dial.
	defer stop()
	ctx := context.Background()

	topic := pubsub.New(c, "prices")
	sub, err := topic.Subscribe(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer sub.Close()

	for _, payload := range []string{"tea 3", "coffee 4", "closed"} {
		if _, err := topic.Publish(ctx, payload); err != nil {
			log.Fatal(err)
		}
	}

	for message, err := range sub.All(ctx) {
		if errors.Is(err, pubsub.ErrGap) {
			continue // Messages may be missing: this is the place to reload what they describe.
		}
		if err != nil {
			log.Fatal(err)
		}
		if message.Payload == "closed" {
			break
		}
		fmt.Println(message.Payload)
	}
	// Output:
	// tea 3
	// coffee 4
}

func ExampleNewPattern() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx := context.Background()

	sub, err := pubsub.NewPattern(c, "orders.*").Subscribe(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer sub.Close()

	if _, err := pubsub.New(c, "orders.paid").Publish(ctx, "1001"); err != nil {
		log.Fatal(err)
	}
	message, err := sub.Next(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(message.Channel, message.Payload)
	// Output: orders.paid 1001
}

func ExampleJSON() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx := context.Background()

	type Restock struct {
		SKU   string
		Count int
	}
	restocks := pubsub.JSON[Restock](pubsub.New(c, "restocks"))
	sub, err := restocks.Subscribe(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer sub.Close()

	if _, err := restocks.Publish(ctx, Restock{SKU: "tea", Count: 12}); err != nil {
		log.Fatal(err)
	}
	message, err := sub.Next(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", message.Value)
	// Output: {SKU:tea Count:12}
}
