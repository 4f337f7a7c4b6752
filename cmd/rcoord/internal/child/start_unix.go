//go:build unix

package child

import (
	"bufio"
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	shell = "/bin/sh"
	// defaultPath is execvp's, for when PATH is not set.
	defaultPath = "/bin:/usr/bin"
)

// Shell returns the arguments that run a command line in the user's shell.
func Shell(line string) []string { return []string{cmp.Or(os.Getenv("SHELL"), shell), "-c", line} }

// lookPath finds a program as execvp does, except in a "." or an empty entry of PATH.
func lookPath(name string) (string, error) {
	if name == "" || strings.Contains(name, "/") {
		return exec.LookPath(name)
	}
	dirs, set := os.LookupEnv("PATH")
	if !set {
		dirs = defaultPath
	}
	failure := exec.ErrNotFound
	for _, dir := range filepath.SplitList(dirs) {
		path, err := exec.LookPath(cmp.Or(dir, ".") + "/" + name)
		switch {
		case err == nil && filepath.Clean(dir) == ".":
			return "", &exec.Error{Name: name, Err: exec.ErrDot} // A program of this name later in PATH is not the one that was meant.
		case err == nil:
			return path, nil
		case errors.Is(err, os.ErrPermission):
			failure = os.ErrPermission
		}
	}
	return "", &exec.Error{Name: name, Err: failure}
}

// start starts the command from this thread. As execvp does, it leaves a script without #! to the shell.
func (c Command) start(attr *syscall.SysProcAttr) (*os.Process, error) {
	path, err := lookPath(c.Argv[0])
	if err != nil {
		return nil, err
	}
	restoreMask := blockAsAtStart()
	defer restoreMask()
	how := &os.ProcAttr{Env: c.Env, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Sys: attr}
	process, err := os.StartProcess(path, c.Argv, how)
	if errors.Is(err, syscall.ENOEXEC) && isText(path) {
		return os.StartProcess(shell, append([]string{shell, path}, c.Argv[1:]...), how)
	}
	return process, err
}

// isText tells a script from a program for another machine, as shells do: by its first line.
func isText(path string) bool {
	file, err := os.Open(path) //nolint:gosec // The user's command.
	if err != nil {
		return false
	}
	defer file.Close() //nolint:errcheck // It was only read.
	line, _ := bufio.NewReader(file).ReadSlice('\n')
	return !strings.ContainsRune(string(line), 0)
}
