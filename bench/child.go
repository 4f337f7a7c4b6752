package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/rcoord/rcoord/internal/support/localredis"
)

// A child is a process that answers each line with a line.
type child struct {
	in    io.Writer
	out   *bufio.Reader
	close func()
}

// startChild runs a program until ctx ends or the child is closed. env adds to the environment.
func startChild(ctx context.Context, env []string, program string, args ...string) (*child, error) {
	ctx, kill := context.WithCancel(ctx)
	exited := make(chan struct{})
	c := &child{close: func() {
		kill()
		<-exited
	}}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	var err error
	if c.in, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	c.out = bufio.NewReader(out)
	return c, localredis.StartChild(cmd, func(error) { close(exited) })
}

func (c *child) ask(question string) (string, error) {
	if _, err := io.WriteString(c.in, question+"\n"); err != nil {
		return "", fmt.Errorf("the child process is gone: %w", err)
	}
	answer, err := c.out.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("the child process did not answer %q: %w", question, err)
	}
	return strings.TrimSpace(answer), nil
}
