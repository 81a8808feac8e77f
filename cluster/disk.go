package cluster

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/kubeboot/kubeboot/store"
)

// Disk is what flows need of a node's file system beyond a [store.Store].
// Paths are absolute paths on the node.
type Disk interface {
	// Lock keeps other runs off the node until unlock is called or the process
	// ends. If another run holds the node, Lock calls waiting and then waits.
	Lock(ctx context.Context, waiting func()) (unlock func(), err error)
	// MakePrivateDir makes a folder that only its owner can enter. One that
	// exists is left as it is.
	MakePrivateDir(ctx context.Context, dir string) error
	// Resolve returns a path with its symbolic links followed.
	Resolve(ctx context.Context, path string) (string, error)
	// Mounts returns every mount point, once for each mount on it.
	Mounts(ctx context.Context) ([]string, error)
	// Unmount takes one mount away. flags are names such as "MNT_DETACH".
	Unmount(ctx context.Context, dir string, flags []string) error
	// RemoveAll deletes a folder with all that is in it, following no link.
	RemoveAll(ctx context.Context, dir string) error
}

type localDisk struct{}

// lockFile is in a folder that is emptied at boot, and that reset leaves alone.
const lockFile = "/run/kubeboot.lock"

func (localDisk) Lock(ctx context.Context, waiting func()) (func(), error) {
	lock := flock.New(lockFile)
	held, err := lock.TryLock()
	if errors.Is(err, fs.ErrPermission) {
		return nil, errors.Join(errors.New("changing a node takes root"), err)
	}
	if err == nil && !held {
		waiting()
		_, err = lock.TryLockContext(ctx, 50*time.Millisecond)
	}
	return func() { _ = lock.Close() }, err
}

func (localDisk) MakePrivateDir(_ context.Context, dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	return os.MkdirAll(dir, 0o700)
}

func (localDisk) Resolve(_ context.Context, path string) (string, error) {
	return filepath.EvalSymlinks(path)
}

func (localDisk) RemoveAll(_ context.Context, dir string) error { return os.RemoveAll(dir) }

func deleted(name string) store.Change { return store.Change{Name: name, Action: store.Deleted} }
