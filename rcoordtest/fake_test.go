package rcoordtest_test

import (
	"fmt"
	"slices"
	"testing"
)

// fakeT is a test for the examples, which have none, and for watching a test fail or end.
// A failure panics with its message.
type fakeT struct {
	testing.TB
	cleanups []func()
}

func (*fakeT) Helper()                           {}
func (*fakeT) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (*fakeT) Errorf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (t *fakeT) Cleanup(f func())                { t.cleanups = append(t.cleanups, f) }

func (t *fakeT) end() {
	for _, f := range slices.Backward(t.cleanups) {
		f()
	}
}
