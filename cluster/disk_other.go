//go:build !linux

package cluster

import (
	"context"
	"errors"
	"fmt"
)

var errNotLinux = fmt.Errorf("only a Linux machine can be a node: %w", errors.ErrUnsupported)

func (localDisk) Mounts(context.Context) ([]string, error) { return nil, errNotLinux }

func (localDisk) Unmount(context.Context, string, []string) error { return errNotLinux }
