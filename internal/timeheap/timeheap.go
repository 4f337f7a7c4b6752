// Package timeheap keeps things in the order of a time. It reads no clock.
package timeheap

import (
	"container/heap"
	"iter"
	"time"
)

// Entry is a place on at most one Agenda. It is meant to be a field of its Value.
type Entry[T any] struct {
	Value T

	at     time.Time
	serial uint64 // breaks ties, first come first
	index  int
	on     *Heap[T]
}

// Heap is a priority queue. The zero Agenda is empty.
type Heap[T any] struct {
	entries entries[T]
	serial  uint64
}

// Len returns the number of entries.
func (a *Heap[T]) Len() int { return len(a.entries) }

// Set puts e on the agenda for a time, in place of any other place that it had.
func (a *Heap[T]) Set(e *Entry[T], at time.Time) {
	e.Remove()
	a.serial++
	e.at, e.serial, e.on = at, a.serial, a
	heap.Push(&a.entries, e)
}

// Remove takes e off its agenda, if it is on one.
func (e *Entry[T]) Remove() {
	if e.on != nil {
		heap.Remove(&e.on.entries, e.index)
		e.on = nil
	}
}

// Next returns the earliest time, or the zero time if the agenda is empty.
func (a *Heap[T]) Next() time.Time {
	if len(a.entries) == 0 {
		return time.Time{}
	}
	return a.entries[0].at
}

// Due reports whether the earliest entry's time has come.
func (a *Heap[T]) Due(now time.Time) bool { return len(a.entries) > 0 && !a.Next().After(now) }

// Pop removes the earliest entry, and returns its value.
func (a *Heap[T]) Pop() T {
	e := a.entries[0]
	e.Remove()
	return e.Value
}

// All yields the values, in an order that depends only on the calls made so far.
func (a *Heap[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, e := range a.entries {
			if !yield(e.Value) {
				return
			}
		}
	}
}

// Earlier returns the earlier of two times, where the zero time means never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

type entries[T any] []*Entry[T]

func (s entries[T]) Len() int { return len(s) }

func (s entries[T]) Less(i, j int) bool {
	order := s[i].at.Compare(s[j].at)
	return order < 0 || order == 0 && s[i].serial < s[j].serial
}

func (s entries[T]) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (s *entries[T]) Push(x any) {
	e, _ := x.(*Entry[T])
	e.index, *s = len(*s), append(*s, e)
}

func (s *entries[T]) Pop() any {
	last := len(*s) - 1
	e := (*s)[last]
	(*s)[last], *s = nil, (*s)[:last]
	return e
}
