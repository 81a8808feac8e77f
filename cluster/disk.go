package cluster

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/kubeboot/kubeboot/internal/durable"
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
	// Rename moves a file or a folder within its file system, durably.
	Rename(ctx context.Context, from, to string) error
	// Open reads a file of any size.
	Open(ctx context.Context, file string) (io.ReadCloser, error)
	// WriteFrom makes a file of any size that only its owner can read. Unless
	// write succeeds, the file is as it was before.
	WriteFrom(ctx context.Context, file string, write func(io.Writer) error) error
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
	return durable.MkdirAll(filepath.Clean(dir), 0o700)
}

func (localDisk) Resolve(_ context.Context, path string) (string, error) {
	return filepath.EvalSymlinks(path)
}

func (localDisk) RemoveAll(_ context.Context, dir string) error {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.Join(os.RemoveAll(dir), durable.SyncName(filepath.Clean(dir)))
}

func (localDisk) Rename(_ context.Context, from, to string) error { return durable.Rename(from, to) }

func (localDisk) Open(_ context.Context, file string) (io.ReadCloser, error) { return os.Open(file) }

func (d localDisk) WriteFrom(ctx context.Context, file string, write func(io.Writer) error) error {
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return &fs.PathError{Op: "replace", Path: file, Err: errors.New("not a regular file")}
	}
	// The name is always the same, so the next run clears what a killed one left.
	staged := filepath.Join(filepath.Dir(file), "."+filepath.Base(file)+".part")
	_ = os.Remove(staged)
	out, err := os.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, store.Private)
	if err != nil {
		return err
	}
	defer os.Remove(staged)
	if err = write(out); err == nil {
		err = out.Sync()
	}
	if err := errors.Join(err, out.Close()); err != nil {
		return err
	}
	return d.Rename(ctx, staged, file)
}

func deleted(name string) store.Change { return store.Change{Name: name, Action: store.Deleted} }
