package clustertest

import (
	"fmt"
	"os"
	"os/exec"
)

// guard is a shell that waits for a pipe to close and then runs a script. The
// kernel closes the pipe however this process ends, SIGKILL included.
type guard struct {
	shell *exec.Cmd
	pipe  *os.File
	ended chan error
}

func startGuard(script string, args ...string) (*guard, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	shell := exec.Command("/bin/sh", append([]string{"-c", "read -r line; " + script, "clustertest-guard"}, args...)...)
	shell.Stdin = reader
	shell.Env = []string{} // the shell's own PATH finds rm, whatever ours is
	// In a group of its own, it outlives a signal sent to ours.
	if err = joinGroup(shell, 0); err == nil {
		err = shell.Start()
	}
	if err != nil {
		writer.Close()
		return nil, fmt.Errorf("start the shell that cleans up: %w", err)
	}
	g := &guard{shell, writer, make(chan error, 1)}
	// This also keeps the pipe from the garbage collector, which would close it.
	go func() {
		err := shell.Wait()
		g.trip()
		g.ended <- err
	}()
	return g, nil
}

// trip lets the script run.
func (g *guard) trip() { _ = g.pipe.Close() }

// finish lets the script run, and waits for it. Call it once.
func (g *guard) finish() error {
	g.trip()
	return <-g.ended
}
