//go:build unix

package child

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

// otherSignals are those that rcoord catches besides the ones that ask it to end.
var otherSignals = []os.Signal{
	syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH, // passed on
	syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGCONT, // job control
	syscall.SIGPIPE, // or a closed stderr would end rcoord before it has released
}

const (
	// Nothing announces that a process group has emptied.
	groupPoll = 10 * time.Millisecond
	// A process in uninterruptible sleep outlasts SIGKILL, but runs no more code of its own.
	afterKill = time.Second
)

// group is the running command. One goroutine does everything to it, reaping too, so that it
// never acts on a stop that has since been undone.
type group struct {
	pid      int // the command's, which is also the group's id
	terminal *terminal

	ended     bool
	status    syscall.WaitStatus
	suspended bool
	asked     syscall.Signal // the last request to end that was passed on
}

// Run runs the command until it ends, or ends it when the hold does.
func (c Command) Run(hold Hold, signals Signals) (Outcome, error) {
	runtime.LockOSThread() // Linux ties a parent-death signal to the thread that forked.
	defer runtime.UnlockOSThread()

	guard, err := startGuard()
	if err != nil {
		return Outcome{}, err
	}
	defer guard.dismiss()
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, syscall.SIGCHLD)
	defer signal.Stop(changed)

	g := &group{terminal: openTerminal()}
	defer g.terminal.close()
	attr := &syscall.SysProcAttr{Setpgid: true}
	adopt(attr)
	g.terminal.offer(attr)
	process, err := c.start(attr)
	// Ignoring this signal lets rcoord use the terminal from the background. It is done only after
	// the start, because the command would inherit it.
	signal.Ignore(syscall.SIGTTOU)
	if err != nil {
		return Outcome{}, StartError{err}
	}
	g.pid = process.Pid
	guard.watch(g.pid)
	_ = process.Release()

	for !g.ended && hold.Err() == nil {
		select {
		case <-hold.Done():
		case <-changed:
			stop := g.reap()
			if stop != 0 {
				g.stopped(stop)
			}
		case sig := <-signals:
			g.relay(sig.(syscall.Signal), hold)
		}
	}
	// A command that ends by itself may leave processes running on purpose, so those are not ended.
	endedByItself := hold.Err() == nil && g.asked == 0 && !g.status.Signaled()
	if !endedByItself {
		g.end(c.KillAfter)
		g.terminal.restore()
	}
	return g.outcome(), nil
}

func (g *group) outcome() Outcome {
	if !g.status.Signaled() {
		return Outcome{Status: g.status.ExitStatus()}
	}
	sig := g.status.Signal()
	return Outcome{
		Status:      128 + int(sig),
		Interrupted: sig == syscall.SIGINT,
		Direct:      g.asked == 0 && g.terminal.lent,
	}
}

func (g *group) signal(sig syscall.Signal) error { return syscall.Kill(-g.pid, sig) }

// reap collects every child that has ended, and returns the signal that stopped the command, if any.
func (g *group) reap() (stop syscall.Signal) {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		switch {
		case pid <= 0:
			return stop
		case pid != g.pid:
			// An orphan of the command has ended or stopped.
		case status.Exited() || status.Signaled():
			g.ended = true
			g.status = status
			stop = 0
		case status.Stopped():
			stop = status.StopSignal()
		default:
			stop = syscall.SIGSTOP // On macOS, package syscall does not count this one as a stop.
		}
	}
}

// relay acts on a signal that was sent to rcoord.
func (g *group) relay(sig syscall.Signal, hold Hold) {
	switch sig {
	case syscall.SIGPIPE:
		// It is caught only so that it does not end rcoord.
	case syscall.SIGTSTP, syscall.SIGTTIN:
		g.suspend(os.Getpid())
	case syscall.SIGCONT:
		if hold.Err() == nil { // The lease may have run out meanwhile.
			g.resume()
		}
	case syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT:
		g.asked = sig
		_ = g.signal(sig)
		_ = g.signal(syscall.SIGCONT)
	default:
		_ = g.signal(sig)
	}
}

// stopped acts on the command having been stopped by sig.
func (g *group) stopped(sig syscall.Signal) {
	const ownGroup = 0
	switch {
	case g.suspended:
		// rcoord has stopped the command itself.
	case sig == syscall.SIGTTIN || sig == syscall.SIGTTOU:
		g.terminal.wanted = true
		hasTerminal := g.terminal.lend(g.pid)
		if hasTerminal {
			_ = g.signal(syscall.SIGCONT)
		} else if jobControl() {
			g.suspend(ownGroup)
		}
	case g.terminal.lent: // Ctrl-Z, which the rest of rcoord's job did not get.
		g.suspend(ownGroup)
	}
}

// suspend stops the command and then target, which includes rcoord. A stopped rcoord renews
// nothing, so no part of the command may be left running.
func (g *group) suspend(target int) {
	if !jobControl() {
		g.resume()
		return
	}
	g.suspended = true
	_ = g.signal(syscall.SIGSTOP)
	g.terminal.reclaim()
	_ = syscall.Kill(target, syscall.SIGSTOP)
}

func (g *group) resume() {
	g.suspended = false
	g.terminal.lend(g.pid)
	_ = g.signal(syscall.SIGCONT)
}

// end ends the command, and returns when its whole group is gone.
func (g *group) end(killAfter time.Duration) {
	if g.asked != syscall.SIGTERM { // To many programs a second one means "skip the cleaning up".
		_ = g.signal(syscall.SIGTERM)
	}
	_ = g.signal(syscall.SIGCONT)
	gone := g.awaitGone(killAfter)
	if !gone {
		_ = g.signal(syscall.SIGKILL)
		g.awaitGone(afterKill)
	}
}

func (g *group) awaitGone(limit time.Duration) bool {
	began := time.Now()
	for {
		g.reap()
		if g.signal(0) == syscall.ESRCH { //nolint:errorlint // Kill returns a bare Errno.
			return true
		}
		if time.Since(began) >= limit {
			return false
		}
		time.Sleep(groupPoll)
	}
}
