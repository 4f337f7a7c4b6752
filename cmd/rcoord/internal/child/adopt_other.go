//go:build unix && !linux

package child

import "syscall"

// adopt has nothing to add to the guard here.
func adopt(*syscall.SysProcAttr) {}
