package primitives

import (
	"context"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rrate"
)

// Primitive is one row of the table.
type Primitive struct {
	Name string
	// Family is what Redis stores it as. Primitives of one family can use the same name, and any
	// other two clash. The roles of a queue's keys start with the family.
	Family     string
	NewMutex   NewMutex
	NewLimiter NewLimiter

	properties Property
	open       opener
	// The rest are optional. The methods of the same names say what they do.
	rival  *Primitive
	shut   func(ctx context.Context, c *rcoord.Client, name string) (Reopen, error)
	occupy func(ctx context.Context, c *rcoord.Client, name string) error
}

type (
	// NewMutex is a constructor of rlock.
	NewMutex = func(*rcoord.Client, string, ...rlock.Option) *rlock.Mutex
	// NewLimiter is a constructor of rrate.
	NewLimiter = func(*rcoord.Client, string, int64, time.Duration, ...rrate.Option) *rrate.Limiter
	// Reopen lets in those whom [Primitive.Shut] has kept waiting.
	Reopen = func(context.Context) error
	// Work is what a caller does when it has been let in.
	Work = func(context.Context) error

	opener = func(c *rcoord.Client, name string, opts []Option) Gate
)

// Gate is a primitive on one client and name.
type Gate struct {
	// Do waits until the caller is let in, does the work, and gives back what it took. Every row has it.
	Do func(context.Context, Work) error
	// Lock waits in the same way, and keeps what it takes. A row that Campaigns lacks it.
	Lock func(context.Context) (Hold, error)
	// TryDo and TryLock do not wait. A row has them if it is Leased, unless it Campaigns.
	TryDo   func(context.Context, Work) error
	TryLock func(context.Context) (Hold, error)
	// CachedOpen reads from the client's cache whether a caller would be let in.
	CachedOpen func(context.Context) (bool, error)
	// LockCalls is nil unless the row is Reentrant. With SeveralKeys, it is that of the first member.
	LockCalls
}

// LockCalls are the further methods of a lock.
type LockCalls interface {
	Fence(held context.Context) (int64, error)
	Exec(held context.Context, cmds ...rueidis.Completed) ([]rueidis.RedisMessage, error)
	Status(ctx context.Context) (rlock.Status, error)
	ForceUnlock(ctx context.Context) (bool, error)
}

// Hold is what a caller has taken. It is empty unless the row is Leased.
type Hold struct {
	Ctx    context.Context
	Done   func() <-chan struct{}
	Err    func() error
	Unlock func(context.Context) error
	// Extend is nil unless the row has a Handle.
	Extend func(context.Context, time.Duration) error
}

func (p *Primitive) String() string { return p.Name }

// Open returns p on a client and a name.
func (p *Primitive) Open(c *rcoord.Client, name string, opts ...Option) Gate {
	return p.open(c, name, opts)
}

// Rival returns the primitive that p excludes, and that excludes itself. Usually that is p.
func (p *Primitive) Rival() *Primitive {
	if p.rival != nil {
		return p.rival
	}
	return p
}

// Shut makes the callers of a row that Waits wait. Usually it takes the name as p's rival.
func (p *Primitive) Shut(ctx context.Context, c *rcoord.Client, name string) (Reopen, error) {
	if p.shut != nil {
		return p.shut(ctx, c, name)
	}
	h, err := p.Rival().Open(c, name).Lock(ctx)
	return h.Unlock, err
}

// Occupy leaves p's key in Redis under the name. It waits, if it has to, until ctx ends.
func (p *Primitive) Occupy(ctx context.Context, c *rcoord.Client, name string) error {
	if p.occupy != nil {
		return p.occupy(ctx, c, name)
	}
	_, err := p.Open(c, name).Lock(ctx)
	return err
}

// Members returns the main keys for a name. Contenders meet at the first.
func (p *Primitive) Members(name string) []string {
	if p.Is(SeveralKeys) {
		return []string{name, secondMember(name)}
	}
	return []string{name}
}

// TicketsFor returns how many places in the queue the waiting goroutines of one client take.
func (p *Primitive) TicketsFor(goroutines int) int {
	if p.Is(OneTicket) {
		return 1
	}
	return goroutines
}

// handle is *rlock.Hold or *rsemaphore.Permit.
type handle interface {
	Done() <-chan struct{}
	Err() error
	Extend(ctx context.Context, d time.Duration) error
}

func holdOf(held context.Context, h handle, unlock func(context.Context) error) Hold {
	return Hold{Ctx: held, Done: h.Done, Err: h.Err, Unlock: unlock, Extend: h.Extend}
}

// gateWithoutHold returns the Gate of a primitive whose callers have nothing to give back.
func gateWithoutHold(wait func(context.Context) error) Gate {
	return Gate{
		Lock: func(ctx context.Context) (Hold, error) { return Hold{}, wait(ctx) },
		Do: func(ctx context.Context, work Work) error {
			err := wait(ctx)
			if err != nil {
				return err
			}
			return work(ctx)
		},
	}
}
