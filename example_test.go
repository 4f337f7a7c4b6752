package rcoord_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/support/exampleenv"
	"github.com/rcoord/rcoord/rlock"
)

// Ten goroutines each read a number and write it back one higher. None is lost.
func Example() {
	c, stop := exampleenv.Client() // In your program: rcoord.New or rcoord.Dial.
	defer stop()
	ctx, rdb := context.Background(), c.Redis()

	done := make(chan error)
	for range 10 {
		go func() {
			done <- rlock.New(c, "lock:visits").Do(ctx, func(ctx context.Context) error {
				visits, err := rdb.Do(ctx, rdb.B().Get().Key("visits").Build()).AsInt64()
				if err != nil && !rueidis.IsRedisNil(err) {
					return err
				}
				return rdb.Do(ctx, rdb.B().Set().Key("visits").Value(fmt.Sprint(visits+1)).Build()).Error()
			})
		}()
	}
	for range 10 {
		if err := <-done; err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(rdb.Do(ctx, rdb.B().Get().Key("visits").Build()).AsInt64())
	// Output: 10 <nil>
}

func ExampleNew() {
	server, stop := exampleenv.Client()
	defer stop()
	rdb := server.Redis() // In your program: the rueidis.Client that you already have.

	c, err := rcoord.New(rdb, rcoord.WithKeyPrefix("shop:"), rcoord.WithLabel("web-1"))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close() // Leaves rdb open.

	mu := rlock.New(c, "sku:42")
	err = mu.Do(context.Background(), func(ctx context.Context) error {
		keys, err := rdb.Do(ctx, rdb.B().Keys().Pattern("*").Build()).AsStrSlice()
		if err != nil {
			return err
		}
		status, err := mu.Status(ctx)
		fmt.Println(keys, "is held by", status.Label)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [shop:sku:42] is held by web-1
}

// An AcquireError tells "the function did not run" from "the function failed".
func ExampleAcquireError() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx := context.Background()

	mu := rlock.New(c, "report")
	_, hold, err := mu.Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer hold.Unlock(ctx)

	err = mu.TryDo(ctx, func(context.Context) error { return nil })
	if failure, ok := errors.AsType[*rcoord.AcquireError](err); ok {
		fmt.Println("did not run:", failure.Name)
	}
	fmt.Println("busy:", errors.Is(err, rcoord.ErrNotAcquired))
	fmt.Println("outage:", errors.Is(err, rcoord.ErrUnavailable))
	// Output:
	// did not run: report
	// busy: true
	// outage: false
}

func ExampleWithObserver() {
	c, stop := exampleenv.Client(rcoord.WithObserver(func(_ context.Context, e rcoord.Event) {
		fmt.Println(e.Type, e.Primitive, e.Key, e.Err)
	}))
	defer stop()

	err := rlock.New(c, "sku:42").Do(context.Background(), func(context.Context) error { return nil })
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// acquire lock sku:42 <nil>
	// release lock sku:42 <nil>
}

// Shutdown tells the holders to stop, and waits until they have unlocked.
func ExampleClient_Shutdown() {
	c, stop := exampleenv.Client()
	defer stop()
	working := make(chan struct{})
	go func() {
		_ = rlock.New(c, "import").Do(context.Background(), func(ctx context.Context) error {
			close(working)
			<-ctx.Done()
			fmt.Println("told to stop:", errors.Is(context.Cause(ctx), rcoord.ErrClosed))
			return nil
		})
	}()
	<-working

	fmt.Println("shut down:", c.Shutdown(context.Background()))
	// Output:
	// told to stop: true
	// shut down: <nil>
}
