package rlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/rcoord/rcoord/internal/support/exampleenv"
	"github.com/rcoord/rcoord/rlock"
)

func ExampleKeyed() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx, locks := context.Background(), rlock.NewKeyed(c)

	if err := locks.Lock(ctx, "cert:example.com"); err != nil {
		log.Fatal(err)
	}
	fmt.Println("busy:", errors.Is(locks.TryLock(ctx, "cert:example.com"), rlock.ErrNotAcquired))
	fmt.Println("unlock:", locks.Unlock(ctx, "cert:example.com"))
	// Output:
	// busy: true
	// unlock: <nil>
}

// A long job steps aside as soon as another caller waits.
func ExampleHold_Wanted() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx, mu := context.Background(), rlock.New(c, "index")

	_, hold, err := mu.Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		defer hold.Unlock(ctx)
		select {
		case <-hold.Wanted():
			fmt.Println("the long job steps aside")
		case <-hold.Done():
		}
	}()

	err = mu.Do(ctx, func(context.Context) error {
		fmt.Println("the urgent job runs")
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// the long job steps aside
	// the urgent job runs
}

func ExampleHold_Downgrade() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx, rw := context.Background(), rlock.NewRW(c, "catalog")

	writing, write, err := rw.Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	reading, read, err := write.Downgrade(writing)
	if err != nil {
		log.Fatal(err)
	}
	defer read.Unlock(ctx)

	nothing := func(context.Context) error { return nil }
	fmt.Println("still reading:", reading.Err() == nil)
	fmt.Println("a reader gets in:", rw.TryRDo(ctx, nothing) == nil)
	fmt.Println("a writer gets in:", rw.TryDo(ctx, nothing) == nil)
	// Output:
	// still reading: true
	// a reader gets in: true
	// a writer gets in: false
}

func ExampleWithLabel() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx := context.Background()

	_, hold, err := rlock.New(c, "export:9", rlock.WithLabel("ana: quarterly figures")).Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := hold.Transfer(ctx, time.Minute); err != nil {
		log.Fatal(err)
	}
	status, err := rlock.New(c, "export:9").Status(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(status.Label)
	// Output: ana: quarterly figures
}
