//go:build unix

package harness

import (
	"fmt"
	"syscall"
)

// pause returns once a running child has stopped. Its threads can run on for a while after the
// signal has been sent.
func pause(pid int) error {
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		return err
	}
	var status syscall.WaitStatus
	if _, err := syscall.Wait4(pid, &status, syscall.WUNTRACED, nil); err != nil {
		return err
	}
	if status.Exited() || status.Signaled() {
		return fmt.Errorf("process %d ended instead of stopping", pid)
	}
	return nil
}

func resume(pid int) error { return syscall.Kill(pid, syscall.SIGCONT) }
