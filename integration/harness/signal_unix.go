//go:build unix

package harness

import "syscall"

func pause(p process) error { return p.Signal(syscall.SIGSTOP) }

func resume(p process) error { return p.Signal(syscall.SIGCONT) }
