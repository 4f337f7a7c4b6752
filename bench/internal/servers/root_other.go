//go:build !unix

package servers

import "os/exec"

func dropRoot(string, ...*exec.Cmd) error { return nil }
