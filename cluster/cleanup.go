package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/store"
)

// ErrMounted reports files that reset did not delete, because they lie on a
// file system that is still mounted.
var ErrMounted = errors.New("nothing under a mount is deleted")

// mountsBelow returns the real path of dir and the mount points strictly below
// it, deepest first. The path is empty if there is no such folder.
func (n *Node) mountsBelow(ctx context.Context, dir string) (resolved string, below []string, err error) {
	resolved, err = n.Host.Disk.Resolve(ctx, dir)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil, nil
	}
	if err != nil {
		return "", nil, err
	}
	mounts, err := n.Host.Disk.Mounts(ctx)
	below = slices.DeleteFunc(mounts, func(mount string) bool { return !strings.HasPrefix(mount, resolved+"/") })
	slices.Sort(below)
	slices.Reverse(below)
	return resolved, below, err
}

// unmountBelow takes away the mounts inside dir, and leaves dir itself mounted.
func (n *Node) unmountBelow(ctx context.Context, dir string, flags []string) error {
	_, mounts, err := n.mountsBelow(ctx, dir)
	for _, mount := range mounts {
		err = errors.Join(err, n.Host.Disk.Unmount(ctx, mount, flags))
	}
	if err != nil {
		return fmt.Errorf("%w; %w, so free it and reset again", err, ErrMounted)
	}
	return nil
}

// emptyDir deletes what is in a folder, apart from the entries that keep names.
// It keeps the folder, which may be a mount point or a link.
func (n *Node) emptyDir(ctx context.Context, dir string, keep func(entry string) bool) error {
	resolved, mounts, err := n.mountsBelow(ctx, dir)
	if err != nil || resolved == "" {
		return err
	}
	entries, err := n.Host.Files.List(ctx, dir)
	for _, entry := range entries {
		if keep != nil && keep(entry) {
			continue
		}
		inside := path.Join(resolved, entry) + "/"
		if i := slices.IndexFunc(mounts, func(mount string) bool { return strings.HasPrefix(mount+"/", inside) }); i >= 0 {
			err = errors.Join(err, fmt.Errorf("%s is mounted, and %w: unmount it and reset again", mounts[i], ErrMounted))
			continue
		}
		err = errors.Join(err, n.removeEntry(ctx, dir+"/"+entry))
	}
	return err
}

// removeEntry deletes a file or, given a name that ends in a slash, a folder.
func (n *Node) removeEntry(ctx context.Context, name string) error {
	remove := n.Host.Files.Remove
	if strings.HasSuffix(name, "/") {
		remove = n.Host.Disk.RemoveAll
	}
	if err := remove(ctx, path.Clean(name)); err != nil {
		return err
	}
	n.Report(deleted(name))
	return nil
}

// removeFiles deletes those of the files that exist.
func (n *Node) removeFiles(ctx context.Context, dir string, names ...string) error {
	for _, name := range names {
		change, err := store.Delete(ctx, n.Host.Files, path.Join(dir, name))
		if err != nil {
			return err
		}
		if change.Action == store.Deleted {
			n.Report(change)
		}
	}
	return nil
}
