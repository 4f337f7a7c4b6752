package hold

import "context"

type contextKey struct{}

// heldContext carries a hold, or a bundle's.
type heldContext struct {
	context.Context
	hold   *Hold // a bundle's last
	bundle *Bundle
	outer  *heldContext

	detached *detached // nil unless the ctx is from WithoutCaller
}

func (c *heldContext) Value(key any) any {
	if key == (contextKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// Err looks at the clock, so that a process that was paused past its lease cannot act on a
// check made before the timer has fired.
func (c *heldContext) Err() error {
	for held := c; held != nil && c.Context.Err() == nil; held = held.outer {
		if held.bundle != nil {
			held.bundle.glance()
		} else {
			held.hold.tree.check()
		}
		if held.detached != nil {
			held.detached.check()
		}
	}
	return c.Context.Err()
}

func carried(ctx context.Context) *heldContext {
	c, _ := ctx.Value(contextKey{}).(*heldContext)
	return c
}

// Detach returns a ctx that carries no holds.
func Detach(ctx context.Context) context.Context {
	return context.WithValue(ctx, contextKey{}, (*heldContext)(nil))
}

// Innermost returns the last hold that ctx was given, or nil.
func Innermost(ctx context.Context) *Hold {
	if c := carried(ctx); c != nil {
		return c.hold
	}
	return nil
}

// Find returns the innermost hold on a lock that ctx carries, released or not; or nil.
func Find(ctx context.Context, key Key) *Hold {
	for c := carried(ctx); c != nil && key != (Key{}); c = c.outer {
		if c.bundle != nil && c.bundle.byKey[key] != nil {
			return c.bundle.byKey[key]
		}
		if c.hold.tree.key == key {
			return c.hold
		}
	}
	return nil
}
