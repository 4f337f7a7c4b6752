// Command banktransfer moves money between accounts from several clients at once.
//
// rlock.All takes both accounts' locks, whatever their order, without deadlock. adjust locks
// its account again, so it is safe on its own and inside a transfer. Every write carries a
// fencing token, so the ledger can refuse a holder that was paused past its lease.
package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/examples/internal/demo"
	"github.com/rcoord/rcoord/rlock"
)

const (
	accounts  = 4
	opening   = 100
	tellers   = 3
	transfers = 20 // by each teller
)

var (
	errOverdrawn = errors.New("insufficient funds")
	errStale     = errors.New("stale fencing token")
)

// ledger stands for a database outside Redis.
type ledger struct {
	mu      sync.Mutex
	balance [accounts]int
	fence   [accounts]int64
}

func (l *ledger) read(account int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.balance[account]
}

// write is UPDATE accounts SET balance = $2, fence = $3 WHERE id = $1 AND fence <= $3.
func (l *ledger) write(account, balance int, fence int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if fence < l.fence[account] {
		return errStale
	}
	l.balance[account], l.fence[account] = balance, fence
	return nil
}

type teller struct {
	client *rcoord.Client
	ledger *ledger
}

func (t teller) lock(account int) *rlock.Mutex {
	return rlock.New(t.client, fmt.Sprint("account:", account))
}

func (t teller) transfer(ctx context.Context, from, to, amount int) error {
	return rlock.All(t.lock(from), t.lock(to)).Do(ctx, func(ctx context.Context) error {
		if _, err := t.adjust(ctx, from, -amount); err != nil {
			return err
		}
		_, err := t.adjust(ctx, to, amount)
		return err
	})
}

// adjust changes one balance, and returns the token that it wrote with.
func (t teller) adjust(ctx context.Context, account, change int) (fence int64, err error) {
	mu := t.lock(account)
	err = mu.Do(ctx, func(ctx context.Context) error { // Re-enters if ctx holds the lock.
		balance := t.ledger.read(account) + change
		if balance < 0 {
			return errOverdrawn
		}
		if fence, err = mu.Fence(ctx); err != nil {
			return err
		}
		return t.ledger.write(account, balance, fence)
	})
	return fence, err
}

func main() { demo.Run(run) }

func run(ctx context.Context, env *demo.Env) error {
	clients, err := env.Clients(tellers)
	if err != nil {
		return err
	}
	books := &ledger{}
	first := teller{clients[0], books}
	var openingFence [accounts]int64
	for account := range accounts {
		if openingFence[account], err = first.adjust(ctx, account, opening); err != nil {
			return err
		}
	}

	var group errgroup.Group
	for _, client := range clients {
		group.Go(func() error {
			for i := range transfers {
				err := teller{client, books}.transfer(ctx, i%accounts, rand.N(accounts), 1+rand.N(opening/2))
				if err != nil && !errors.Is(err, errOverdrawn) {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}

	total := 0
	for _, balance := range books.balance {
		total += balance
	}
	if total != accounts*opening {
		return fmt.Errorf("the balances %v total %d, not %d", books.balance, total, accounts*opening)
	}
	fmt.Printf("After %d attempted transfers the balances %v still total %d\n", tellers*transfers, books.balance, total)

	// Had the teller who opened account 0 been paused until now, its write would come too late.
	if err := books.write(0, opening, openingFence[0]); !errors.Is(err, errStale) {
		return errors.New("the ledger accepted a write from an earlier holder")
	}
	fmt.Println("A write with an earlier holder's token was refused")
	return nil
}
