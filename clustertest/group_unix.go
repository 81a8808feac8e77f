//go:build unix

package clustertest

import (
	"os/exec"
	"syscall"
)

// joinGroup makes cmd start in the process group of leader, or in a new one if
// leader is 0.
func joinGroup(cmd *exec.Cmd, leader int) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: leader}
	return nil
}
