package rleader_test

import (
	"context"
	"fmt"
	"log"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/support/exampleenv"
	"github.com/rcoord/rcoord/rleader"
)

func Example() {
	c, stop := exampleenv.Client(rcoord.WithLabel("web-1")) // In your program: rcoord.New or rcoord.Dial.
	defer stop()
	election := rleader.New(c, "scheduler")

	err := election.Run(context.Background(), func(ctx context.Context) error {
		// A real leader works here until ctx ends. Returning steps down.
		leader, err := election.Leader(ctx)
		fmt.Println("leader:", leader.Label)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: leader: web-1
}

func ExampleElection_Watch() {
	c, stop := exampleenv.Client(rcoord.WithLabel("web-1"))
	defer stop()
	ctx := context.Background()
	election := rleader.New(c, "scheduler")

	stepDown, done := make(chan struct{}), make(chan error)
	for leader, err := range election.Watch(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		if leader != (rleader.Leader{}) {
			fmt.Println(leader.Label, "leads")
			break
		}
		fmt.Println("nobody leads")
		go func() {
			done <- election.Run(ctx, func(context.Context) error {
				<-stepDown
				return nil
			})
		}()
	}
	close(stepDown)
	if err := <-done; err != nil {
		log.Fatal(err)
	}
	// Output:
	// nobody leads
	// web-1 leads
}

func ExampleElection_IsLeader() {
	c, stop := exampleenv.Client()
	defer stop()
	election := rleader.New(c, "scheduler")

	err := election.Run(context.Background(), func(context.Context) error {
		fmt.Println("in office:", election.IsLeader())
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("afterwards:", election.IsLeader())
	// Output:
	// in office: true
	// afterwards: false
}
