package rlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/support/exampleenv"
	"github.com/rcoord/rcoord/rlock"
)

// Ten buyers want three items.
func Example() {
	c, stop := exampleenv.Client() // In your program: rcoord.New or rcoord.Dial.
	defer stop()
	ctx, rdb := context.Background(), c.Redis()
	if err := rdb.Do(ctx, rdb.B().Set().Key("stock").Value("3").Build()).Error(); err != nil {
		log.Fatal(err)
	}

	errSoldOut := errors.New("sold out")
	buy := func(ctx context.Context) error {
		stock, err := rdb.Do(ctx, rdb.B().Get().Key("stock").Build()).AsInt64()
		if err != nil {
			return err
		}
		if stock == 0 {
			return errSoldOut
		}
		return rdb.Do(ctx, rdb.B().Set().Key("stock").Value(fmt.Sprint(stock-1)).Build()).Error()
	}

	results := make(chan error)
	for range 10 {
		go func() { results <- rlock.New(c, "lock:stock").Do(ctx, buy) }()
	}
	sold := 0
	for range 10 {
		if err := <-results; err == nil {
			sold++
		} else if !errors.Is(err, errSoldOut) {
			log.Fatal(err)
		}
	}
	fmt.Println("sold:", sold)
	// Output: sold: 3
}

// The held ctx is the key to the lock: with it a call re-enters, and without it a call contends.
func ExampleMutex_Lock() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx := context.Background()
	mu := rlock.New(c, "account:7")

	held, hold, err := mu.Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	nothing := func(context.Context) error { return nil }
	fmt.Println("the held ctx re-enters:", mu.TryDo(held, nothing) == nil)
	fmt.Println("a plain ctx is refused:", errors.Is(mu.TryDo(ctx, nothing), rlock.ErrNotAcquired))
	fmt.Println("so is a detached one:", errors.Is(mu.TryDo(rlock.Detach(held), nothing), rlock.ErrNotAcquired))

	if err := hold.Unlock(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("after Unlock:", held.Err())
	// Output:
	// the held ctx re-enters: true
	// a plain ctx is refused: true
	// so is a detached one: true
	// after Unlock: context canceled
}

// Each holder's token is higher than the one before, so a store that remembers the highest can
// refuse a late write.
func ExampleMutex_Fence() {
	c, stop := exampleenv.Client()
	defer stop()
	mu := rlock.New(c, "account:7")

	var tokens [2]int64
	for i := range tokens {
		err := mu.Do(context.Background(), func(ctx context.Context) (err error) {
			tokens[i], err = mu.Fence(ctx)
			return err
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(tokens[0] < tokens[1])
	// Output: true
}

// Exec writes only while Redis still has the hold.
func ExampleMutex_Exec() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx, rdb := context.Background(), c.Redis()
	mu := rlock.New(c, "lock:invoice")

	err := mu.Do(ctx, func(held context.Context) error {
		if _, err := mu.Exec(held, rdb.B().Set().Key("invoice").Value("in time").Build()); err != nil {
			return err
		}
		if _, err := mu.ForceUnlock(ctx); err != nil { // As an operator might.
			return err
		}
		_, err := mu.Exec(held, rdb.B().Set().Key("invoice").Value("too late").Build())
		return err
	})
	fmt.Println("lost:", errors.Is(err, rlock.ErrLost))
	fmt.Println(rdb.Do(ctx, rdb.B().Get().Key("invoice").Build()).ToString())
	// Output:
	// lost: true
	// in time <nil>
}

// A request takes the lock, and a job, in any process, finishes the work and releases it.
func ExampleHold_Transfer() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx := context.Background()
	mu := rlock.New(c, "export:9")

	_, hold, err := mu.Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	token, err := hold.Transfer(ctx, time.Minute)
	if err != nil {
		log.Fatal(err)
	}

	_, hold, err = mu.Resume(ctx, token)
	if err != nil {
		log.Fatal(err)
	}
	defer hold.Unlock(ctx)
	_, _, err = mu.Resume(ctx, token)
	fmt.Println("the token is spent:", errors.Is(err, rlock.ErrNotHeld))
	// Output: the token is spent: true
}

// Three replicas fire the same cron job, one after another.
func ExampleWithMinHold() {
	c, stop := exampleenv.Client()
	defer stop()

	for replica := range 3 {
		mu := rlock.New(c, "daily-report", rlock.WithMinHold(time.Hour))
		err := mu.TryDo(context.Background(), func(context.Context) error {
			fmt.Println("replica", replica, "sends the report")
			return nil
		})
		if _, skipped := errors.AsType[*rcoord.AcquireError](err); skipped && errors.Is(err, rlock.ErrNotAcquired) {
			continue
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	// Output: replica 0 sends the report
}

// A fixed lease is not renewed. Work that outlasts it is told so through its ctx.
func ExampleWithFixedTTL() {
	c, stop := exampleenv.Client()
	defer stop()

	mu := rlock.New(c, "import", rlock.WithFixedTTL(200*time.Millisecond))
	err := mu.Do(context.Background(), func(ctx context.Context) error {
		<-ctx.Done()
		fmt.Println("told:", errors.Is(context.Cause(ctx), rlock.ErrLost))
		return nil
	})
	fmt.Println("reported:", errors.Is(err, rlock.ErrLost))
	// Output:
	// told: true
	// reported: true
}

func ExampleNewRW() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx := context.Background()
	rw := rlock.NewRW(c, "catalog")

	_, hold, err := rw.RLock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer hold.Unlock(ctx)

	nothing := func(context.Context) error { return nil }
	fmt.Println("another reader is let in:", rw.TryRDo(ctx, nothing) == nil)
	fmt.Println("a writer is refused:", errors.Is(rw.TryDo(ctx, nothing), rlock.ErrNotAcquired))
	// Output:
	// another reader is let in: true
	// a writer is refused: true
}

// Transfers in opposite directions name the locks in opposite orders, and do not deadlock.
func ExampleAll() {
	c, stop := exampleenv.Client()
	defer stop()
	ctx, rdb := context.Background(), c.Redis()

	transfer := func(from, to string, amount int64) {
		err := rlock.All(rlock.New(c, from), rlock.New(c, to)).Do(ctx, func(ctx context.Context) error {
			return errors.Join(
				rdb.Do(ctx, rdb.B().Hincrby().Key("balances").Field(from).Increment(-amount).Build()).Error(),
				rdb.Do(ctx, rdb.B().Hincrby().Key("balances").Field(to).Increment(amount).Build()).Error(),
			)
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	var transfers sync.WaitGroup
	transfers.Go(func() { transfer("account:1", "account:2", 30) })
	transfers.Go(func() { transfer("account:2", "account:1", 10) })
	transfers.Wait()

	fmt.Println(rdb.Do(ctx, rdb.B().Hgetall().Key("balances").Build()).AsIntMap())
	// Output: map[account:1:-20 account:2:20] <nil>
}

// Code that still takes the lock with SET NX is kept out.
func ExampleNewSetNX() {
	c, stop := exampleenv.Client()
	defer stop()
	rdb := c.Redis()

	err := rlock.NewSetNX(c, "lock:legacy").Do(context.Background(), func(ctx context.Context) error {
		taken, err := rdb.Do(ctx, rdb.B().Setnx().Key("lock:legacy").Value("old code").Build()).AsBool()
		fmt.Println("the old code got in:", taken)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: the old code got in: false
}
