//go:build unix

package servers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
)

// dropRoot gives dir and cmds to the user nobody if this is root, which PostgreSQL refuses to run as.
func dropRoot(dir string, cmds ...*exec.Cmd) error {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return fmt.Errorf("finding a user for PostgreSQL: %w", err)
	}
	uid, uidErr := strconv.ParseUint(nobody.Uid, 10, 31)
	gid, gidErr := strconv.ParseUint(nobody.Gid, 10, 31)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return err
	}
	for _, cmd := range cmds {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	}
	return os.Chown(dir, int(uid), int(gid))
}
