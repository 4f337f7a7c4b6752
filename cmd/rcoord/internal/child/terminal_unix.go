//go:build unix

package child

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// terminal is the controlling terminal, which one process group at a time may read.
type terminal struct {
	fd     int  // -1 if there is none, and every call on it then fails
	wanted bool // the command is to have it whenever rcoord's job does
	lent   bool
	modes  *term.State // as they were when it was last lent
}

func openTerminal() *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		fd = -1
	}
	return &terminal{fd: fd}
}

func (t *terminal) close() {
	t.reclaim()
	_ = unix.Close(t.fd)
}

func ownGroup() int {
	id, _ := unix.Getpgid(0)
	return id
}

// heldBy reports whether a process group is in the foreground.
func (t *terminal) heldBy(group int) bool {
	id, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	return err == nil && id == group
}

func (t *terminal) ours() bool { return t.heldBy(ownGroup()) }

// offer starts an interactive command in the foreground. In a pipeline, another program may need
// the terminal, so there the command gets it only when it is stopped for trying to use it.
func (t *terminal) offer(attr *syscall.SysProcAttr) {
	t.wanted = term.IsTerminal(syscall.Stdin) && term.IsTerminal(syscall.Stdout)
	t.lent = t.wanted && t.ours()
	attr.Foreground = t.lent
	attr.Ctty = t.fd
	if t.lent {
		t.modes, _ = term.GetState(t.fd)
	}
}

// lend gives the terminal to a group if it is wanted and rcoord's to give, and reports whether the
// group has it.
func (t *terminal) lend(group int) bool {
	if t.wanted && t.ours() {
		t.modes, _ = term.GetState(t.fd)
		_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group)
	}
	t.lent = t.heldBy(group) // The shell may have taken it back while rcoord was stopped.
	return t.lent
}

// restore undoes what a killed command did to the terminal's modes. A shell would, but only for
// a job that it saw die.
func (t *terminal) restore() {
	if t.lent && t.modes != nil {
		_ = term.Restore(t.fd, t.modes)
	}
}

func (t *terminal) reclaim() {
	if t.lent {
		t.lent = false
		_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, ownGroup())
	}
}

// jobControl reports whether a shell could continue rcoord once it has stopped. There is none
// above the session's first process group, as under ssh -t or docker run -it.
func jobControl() bool {
	session, err := unix.Getsid(0)
	return err == nil && session != ownGroup()
}

// Foreground reports whether drawing on the terminal would not disturb another job.
func Foreground() bool {
	t := openTerminal()
	defer t.close()
	return t.ours()
}

// Interrupt ends rcoord as Ctrl-C does, if it is in a terminal's foreground, and otherwise
// returns. A shell goes on with its script or loop unless SIGINT both reached it and ended the
// command that it was waiting for. With everyone, the rest of rcoord's job gets the signal too.
func Interrupt(everyone bool) {
	if !Foreground() {
		return
	}
	signal.Reset(syscall.SIGINT)
	target := os.Getpid()
	if everyone {
		target = 0
	}
	_ = syscall.Kill(target, syscall.SIGINT)
	time.Sleep(100 * time.Millisecond) // Another thread may be the one to get it.
}
