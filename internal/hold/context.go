package hold

import "context"

// contextKey finds the innermost heldContext of a ctx.
type contextKey struct{}

// heldContext is a ctx that carries one hold, or the holds of a bundle. Through outer it also carries
// the holds of the ctx that it was made from.
type heldContext struct {
	context.Context
	hold   *Hold   // for a bundle, its last hold
	bundle *Bundle // nil unless this is a bundle's ctx
	run    *run    // nil unless this ctx is from WithoutCaller
	outer  *heldContext
}

func (c *heldContext) Value(key any) any {
	if key == (contextKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// Err first checks each lease against the clock. A process that was paused for longer than its lease
// may get here before the lease's timer has fired, and must not be told that it still holds.
func (c *heldContext) Err() error {
	for held := c; held != nil && c.Context.Err() == nil; held = held.outer {
		if held.bundle != nil {
			held.bundle.checkLeasesIfDue()
		} else {
			held.hold.set.checkLease()
		}
		if held.run != nil {
			held.run.checkLeases()
		}
	}
	return c.Context.Err()
}

// allHolds returns every hold that the ctx carries.
func (c *heldContext) allHolds() []*Hold {
	var holds []*Hold
	for held := c; held != nil; held = held.outer {
		if held.bundle != nil {
			holds = append(holds, held.bundle.holds...)
		} else {
			holds = append(holds, held.hold)
		}
	}
	return holds
}

// carriedBy returns the innermost heldContext of ctx, or nil.
func carriedBy(ctx context.Context) *heldContext {
	held, _ := ctx.Value(contextKey{}).(*heldContext)
	return held
}

// WithoutHolds returns a ctx that carries no holds. It still ends when ctx does.
func WithoutHolds(ctx context.Context) context.Context {
	return context.WithValue(ctx, contextKey{}, (*heldContext)(nil))
}

// Innermost returns the last hold that ctx was given, or nil.
func Innermost(ctx context.Context) *Hold {
	held := carriedBy(ctx)
	if held == nil {
		return nil
	}
	return held.hold
}

// Find returns the innermost hold on a lock that ctx carries, or nil. The hold may have been released.
func Find(ctx context.Context, key Key) *Hold {
	if key == (Key{}) {
		return nil
	}
	for held := carriedBy(ctx); held != nil; held = held.outer {
		if held.bundle != nil && held.bundle.byKey[key] != nil {
			return held.bundle.byKey[key]
		}
		if held.hold.set.key == key {
			return held.hold
		}
	}
	return nil
}
