//go:build unix

package child

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// guardName is the argv[0] that makes this program a guard.
const guardName = "rcoord-guard"

// guard is a second process, which kills the command's group if rcoord dies. It reads from a pipe,
// which the kernel closes however rcoord ends.
type guard struct{ pipe *os.File }

func startGuard() (guard, error) {
	self, err := os.Executable()
	if err != nil {
		return guard{}, fmt.Errorf("starting the guard process: %w", err)
	}
	r, w, err := os.Pipe()
	if err != nil {
		return guard{}, fmt.Errorf("starting the guard process: %w", err)
	}
	defer r.Close() //nolint:errcheck // The guard has its own copy.
	// The guard has a session of its own, so that signals to rcoord's group do not reach it.
	cmd := &exec.Cmd{Path: self, Args: []string{guardName}, Stdin: r, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if err := cmd.Start(); err != nil {
		_ = w.Close()
		return guard{}, fmt.Errorf("starting the guard process: %w", err)
	}
	_ = cmd.Process.Release()
	return guard{w}, nil
}

func (g guard) watch(group int) { _, _ = fmt.Fprintln(g.pipe, group) }

func (g guard) dismiss() {
	_, _ = fmt.Fprintln(g.pipe, "done")
	_ = g.pipe.Close()
}

// Guard does a guard's work and exits, if this process was started as one. Call it first in main.
func Guard() {
	if os.Args[0] != guardName {
		return
	}
	told, _ := io.ReadAll(os.Stdin)
	var group int
	var done string
	words, _ := fmt.Sscan(string(told), &group, &done)
	rcoordDied := words == 1 // It named the group, and never said that it was done.
	if rcoordDied && group > 1 {
		_ = syscall.Kill(-group, syscall.SIGKILL)
	}
	os.Exit(0)
}
