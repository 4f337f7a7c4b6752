package rlock

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/handle"
)

// maxNamed is how many members an error names.
const maxNamed = 8

// Multi is several locks, taken all or not at all.
type Multi struct {
	specs []*handle.Spec // in the order of their keys
	name  string
	err   error
}

// All returns the locks of mus as one. They must be of one Client, and may be in any slots.
//
// They are taken one by one in the order of their names, so two calls cannot deadlock whatever
// order they list them in. A name that comes twice counts once, with its first Mutex's options.
// Each member's WithWait counts from the start of the call. The held ctx carries every member,
// and ends if any is lost. If one is lost during the wait for a later one, All starts again at the
// back of each queue, so a member's WithFixedTTL or WithMaxHold must cover that wait.
func All(mus ...*Mutex) *Multi {
	m := &Multi{}
	for i, mu := range mus {
		switch {
		case mu == nil:
			return &Multi{err: errs.Invalid("mutex %d is nil", i)}
		case mu.config.Err != nil:
			return &Multi{name: mu.config.Name, err: mu.config.Err}
		case mu.config.Client != mus[0].config.Client:
			return &Multi{name: mu.config.Name, err: errs.Invalid("mutex %d is of another Client than the first", i)}
		}
		m.specs = append(m.specs, &mu.config.Spec)
	}
	slices.SortStableFunc(m.specs, func(a, b *handle.Spec) int { return strings.Compare(a.Name, b.Name) })
	m.specs = slices.CompactFunc(m.specs, func(a, b *handle.Spec) bool { return a.Name == b.Name })
	m.name = listNames(m.specs)
	return m
}

// listNames returns the name of a Multi, for its errors.
func listNames(specs []*handle.Spec) string {
	var names []string
	for _, s := range specs[:min(len(specs), maxNamed)] {
		names = append(names, s.Name)
	}
	list := strings.Join(names, ", ")
	if len(specs) > maxNamed {
		list += fmt.Sprintf(" and %d more", len(specs)-maxNamed)
	}
	return list
}

// Lock is [Mutex.Lock] for all the members. Its error names the member that it failed on.
// The Hold cannot be transferred.
func (m *Multi) Lock(ctx context.Context) (context.Context, *Hold, error) {
	return newHold(m.lock(ctx, m.specs))
}

// TryLock is Lock that never waits.
func (m *Multi) TryLock(ctx context.Context) (context.Context, *Hold, error) {
	return newHold(m.lock(ctx, m.noWait()))
}

// Do is [Mutex.Do] for all the members.
func (m *Multi) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(m.name, fn, func() acquisition { return m.lock(ctx, m.specs) })
}

// TryDo is Do that never waits.
func (m *Multi) TryDo(ctx context.Context, fn func(context.Context) error) error {
	return do(m.name, fn, func() acquisition { return m.lock(ctx, m.noWait()) })
}

// noWait returns copies of the members' Specs that do not wait.
func (m *Multi) noWait() []*handle.Spec {
	specs := make([]*handle.Spec, len(m.specs))
	for i, s := range m.specs {
		specs[i] = s.NoWait()
	}
	return specs
}

func (m *Multi) lock(ctx context.Context, specs []*handle.Spec) acquisition {
	if m.err != nil {
		return acquisition{ctx: ctx, name: m.name, err: m.err}
	}
	if len(specs) == 0 {
		return acquisition{ctx: ctx, err: errs.Invalid("All was given no mutex")}
	}
	bundle, failed, err := handle.AcquireAll(ctx, specs)
	if err != nil {
		return acquisition{ctx: ctx, name: failed.Name, err: err}
	}
	return acquisition{ctx: ctx, name: m.name, holding: bundle}
}
