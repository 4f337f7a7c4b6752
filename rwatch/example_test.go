package rwatch_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/rcoord/rcoord/internal/support/exampleenv"
	"github.com/rcoord/rcoord/rwatch"
)

// Someone else changes the stock between the read and the write, so the function runs again.
func ExampleDo() {
	c, stop := exampleenv.Client() // In your program: rcoord.New or rcoord.Dial.
	defer stop()
	ctx, rdb := context.Background(), c.Redis()
	if err := rdb.Do(ctx, rdb.B().Set().Key("stock").Value("5").Build()).Error(); err != nil {
		log.Fatal(err)
	}

	replies, err := rwatch.Do(ctx, c, []string{"stock"}, func(ctx context.Context, tx *rwatch.Tx) error {
		stock, err := tx.Read(ctx, tx.B().Get().Key("stock").Build()).AsInt64()
		if err != nil {
			return err
		}
		fmt.Println("read", stock)
		if stock == 0 {
			return errors.New("sold out")
		}
		tx.Queue(tx.B().Decr().Key("stock").Build())

		if stock == 5 { // Another buyer gets there first.
			return rdb.Do(ctx, rdb.B().Decr().Key("stock").Build()).Error()
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	left, err := replies[0].AsInt64()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("left", left)
	// Output:
	// read 5
	// read 4
	// left 3
}

func ExampleWithMaxAttempts() {
	c, stop := exampleenv.Client()
	defer stop()
	rdb := c.Redis()

	attempts := 0
	_, err := rwatch.Do(context.Background(), c, []string{"hot"}, func(ctx context.Context, tx *rwatch.Tx) error {
		attempts++
		tx.Queue(tx.B().Del().Key("hot").Build())
		return rdb.Do(ctx, rdb.B().Incr().Key("hot").Build()).Error() // Another writer, every time.
	}, rwatch.WithMaxAttempts(3))

	fmt.Println(attempts, errors.Is(err, rwatch.ErrConflict))
	// Output: 3 true
}
