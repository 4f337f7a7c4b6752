package rlock

import (
	"context"
	"slices"
	"strings"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hold"
)

// Multi is several locks, taken all or not at all.
type Multi struct {
	specs []*hold.Spec // in the order of their keys
	name  string
	err   error
}

// All returns the locks of mus as one. They must be of one Client, and may be in any slots.
//
// They are taken one by one in the order of their names, so two calls cannot deadlock whatever
// order they list them in. A name that comes twice counts once, with its first Mutex's options.
// Each member's WithWait counts from the start of the call. The held ctx carries every member,
// and ends if any is lost.
func All(mus ...*Mutex) *Multi {
	m := &Multi{}
	for i, mu := range mus {
		switch {
		case mu == nil:
			return &Multi{err: errs.Invalid("mutex %d is nil", i)}
		case mu.config.Err != nil:
			return &Multi{name: mu.config.Name, err: mu.config.Err}
		case mu.config.Core != mus[0].config.Core:
			return &Multi{name: mu.config.Name, err: errs.Invalid("mutex %d is of another Client than the first", i)}
		}
		m.specs = append(m.specs, &mu.config.Spec)
	}
	slices.SortStableFunc(m.specs, func(a, b *hold.Spec) int { return strings.Compare(a.Name, b.Name) })
	m.specs = slices.CompactFunc(m.specs, func(a, b *hold.Spec) bool { return a.Name == b.Name })
	names := make([]string, len(m.specs))
	for i, s := range m.specs {
		names[i] = s.Name
	}
	m.name = strings.Join(names, ", ")
	return m
}

// Lock is [Mutex.Lock] for all the members. Its error names the member that it failed on.
// The Hold cannot be transferred.
func (m *Multi) Lock(ctx context.Context) (context.Context, *Hold, error) {
	return m.lock(ctx, m.specs)
}

// TryLock is Lock that never waits.
func (m *Multi) TryLock(ctx context.Context) (context.Context, *Hold, error) {
	specs := make([]*hold.Spec, len(m.specs))
	for i, s := range m.specs {
		specs[i] = s.Once()
	}
	return m.lock(ctx, specs)
}

// Do is [Mutex.Do] for all the members.
func (m *Multi) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, m.name, m.Lock, fn)
}

// TryDo is Do that never waits.
func (m *Multi) TryDo(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, m.name, m.TryLock, fn)
}

func (m *Multi) lock(ctx context.Context, specs []*hold.Spec) (context.Context, *Hold, error) {
	if m.err != nil {
		return acquired(ctx, m.name, nil, m.err)
	}
	if len(specs) == 0 {
		return acquired(ctx, m.name, nil, errs.Invalid("All was given no mutex"))
	}
	bundle, failed, err := hold.AcquireAll(ctx, specs)
	if err != nil {
		return acquired(ctx, failed.Name, nil, err)
	}
	return acquired(ctx, m.name, bundle, nil)
}
