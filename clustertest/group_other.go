//go:build !unix

package clustertest

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
)

func joinGroup(*exec.Cmd, int) error {
	return fmt.Errorf("%w: a control plane does not run on %s; use Linux, for instance through WSL", errors.ErrUnsupported, runtime.GOOS)
}
