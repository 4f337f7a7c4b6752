package harness

import (
	"testing"
	"time"
)

const (
	// Promptly is far sooner than the default lease, with room for a slow machine.
	Promptly = 5 * time.Second
	// Patience is how long to wait for something that only has to happen in the end.
	Patience = 20 * time.Second

	pollEvery = 10 * time.Millisecond
)

// Eventually fails the test unless cond comes true within [Patience]. It calls cond on this goroutine.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	Within(t, Patience, what, cond)
}

// Within fails the test unless cond comes true within limit.
func Within(t testing.TB, limit time.Duration, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(limit); !cond(); time.Sleep(pollEvery) {
		if time.Now().After(deadline) {
			t.Fatalf("not within %v: %s", limit, what)
		}
	}
}

// Await returns what ch gives, and fails the test if that does not happen [Promptly].
func Await[T any](t testing.TB, what string, ch <-chan T) T {
	t.Helper()
	return AwaitWithin(t, Promptly, what, ch)
}

// AwaitWithin returns what ch gives, and fails the test if that takes longer than limit.
func AwaitWithin[T any](t testing.TB, limit time.Duration, what string, ch <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(limit):
		t.Fatalf("not within %v: %s", limit, what)
	}
	return value
}

// Never fails the test if ch gives anything, or is closed, during d.
func Never[T any](t testing.TB, d time.Duration, what string, ch <-chan T) {
	t.Helper()
	select {
	case value := <-ch:
		t.Fatalf("should not have happened: %s (%v)", what, value)
	case <-time.After(d):
	}
}

// Go runs fn on a new goroutine, and returns a channel for its result.
func Go[T any](fn func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- fn() }()
	return result
}

// retry calls fn until it succeeds, or returns its last error after limit.
func retry(limit time.Duration, fn func() error) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(2 * pollEvery) {
		if err := fn(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
