// Package child runs a command so that neither it nor what it starts goes on without the lock.
//
// On Unix the command gets a process group of its own, which can be ended without ending rcoord
// or the script that called it. A separate group has two disadvantages. The terminal's keys and job
// control no longer reach both processes, so this package passes them on. And nothing ends the group
// when rcoord is killed, so a guard process does that. On Windows a job object does all of it.
package child

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

// Hold is what the command runs under.
type Hold interface {
	Done() <-chan struct{}
	Err() error
}

// Command is a program with its arguments and environment. It inherits the standard streams.
type Command struct {
	Argv []string
	Env  []string
	// KillAfter is the time between asking the command to end and killing it.
	KillAfter time.Duration
}

// Outcome is how a command ended.
type Outcome struct {
	// Status is the exit status, or 128 plus the number of the signal that ended it.
	Status int
	// Interrupted means that SIGINT ended it.
	Interrupted bool
	// Direct means that the signal came from the terminal, so that only the command's group got it.
	Direct bool
}

// StartError means that the command itself could not be started.
type StartError struct{ error }

func (e StartError) Unwrap() error { return e.error }

// Signals are those caught on a command's behalf.
type Signals chan os.Signal

// Listen starts catching signals for Run, and never stops: one that comes after the command has
// ended must not keep the lock from being released.
func Listen() Signals {
	signals := make(Signals, 64)
	signal.Notify(signals, append(Ending(), notIgnored(otherSignals...)...)...)
	return signals
}

// Ending returns the signals that ask a process to end, except those that are ignored. There may be none.
func Ending() []os.Signal {
	return notIgnored(syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP)
}

func notIgnored(signals ...os.Signal) []os.Signal {
	return slices.DeleteFunc(slices.Clone(signals), signal.Ignored)
}

// Check returns a StartError if there is no such program, so that nobody queues to find that out.
func (c Command) Check() error {
	if _, err := lookPath(c.Argv[0]); err != nil {
		return StartError{err}
	}
	return nil
}
