package child

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// adopt ends the command even if the guard is killed along with rcoord. It also makes rcoord the
// one to reap the command's orphans: in a container nobody else may, and a group with a zombie
// in it never looks empty.
func adopt(attr *syscall.SysProcAttr) {
	attr.Pdeathsig = syscall.SIGKILL
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}
