package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/atomicwriter"

	"github.com/kubeboot/kubeboot/internal/durable"
	"github.com/kubeboot/kubeboot/internal/text"
)

// Dir is a folder on this machine. It is made on the first write.
//
// A write is staged under a name that starts with a dot, which the kubelet
// ignores, then synced and renamed. Once a call has returned, a power cut does
// not undo it. A symbolic link is written through, not replaced. Files over 4 MiB
// are refused on reading.
type Dir string

// Locate returns the file's path on this machine.
func (d Dir) Locate(name string) string { return filepath.Join(string(d), filepath.FromSlash(name)) }

func (d Dir) resolve(ctx context.Context, op, name string) (string, error) {
	cleaned, err := begin(ctx, op, name)
	if err != nil {
		return "", err
	}
	// On Windows, backslashes and drive letters lead out of the folder too.
	if !filepath.IsLocal(filepath.FromSlash(cleaned)) {
		return "", &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	return d.Locate(cleaned), nil
}

// Read implements [Store].
func (d Dir) Read(ctx context.Context, name string) ([]byte, error) {
	file, err := d.resolve(ctx, "read", name)
	if err != nil {
		return nil, err
	}
	switch info, err := os.Stat(file); {
	case errors.Is(err, fs.ErrNotExist):
		if err := brokenLink("read", file); err != nil {
			return nil, err
		}
	case err == nil && !info.Mode().IsRegular() && !isNullDevice(info):
		// Opening a named pipe would block for ever.
		return nil, &fs.PathError{Op: "read", Path: file, Err: errNotFile}
	}
	return text.ReadFile(file)
}

// isNullDevice knows the link to /dev/null that masks a systemd unit. It reads as an empty file.
func isNullDevice(info fs.FileInfo) bool {
	null, err := os.Stat(os.DevNull)
	return err == nil && os.SameFile(info, null)
}

// brokenLink tells a file on a disk that is not mounted from an absent one.
func brokenLink(op, file string) error {
	for name := file; name != filepath.Dir(name); name = filepath.Dir(name) {
		if target, err := os.Readlink(name); err == nil {
			if _, err := os.Stat(name); errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%s %s: %s links to %s, which is missing", op, file, name, target)
			}
		}
	}
	return nil
}

// Write implements [Store].
func (d Dir) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	file, err := d.resolve(ctx, "write", name)
	if err != nil {
		return err
	}
	if target, err := filepath.EvalSymlinks(file); err == nil {
		file = target
	} else if err := brokenLink("write", file); err != nil {
		return err
	}
	if err := writeWhole(file, data, mode); err != nil {
		return err
	}
	return durable.SyncName(file)
}

// Create implements [Store].
func (d Dir) Create(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	file, err := d.resolve(ctx, "create", name)
	if err != nil {
		return err
	}
	staged := stagingName(file)
	if err := writeWhole(staged, data, mode); err != nil {
		return fmt.Errorf("create %s: %w", file, err)
	}
	// Unlike a rename, a link never replaces its target.
	err = os.Link(staged, file)
	_ = os.Remove(staged)
	if err != nil {
		return &fs.PathError{Op: "create", Path: file, Err: errors.Unwrap(err)}
	}
	return durable.SyncName(file)
}

func stagingName(file string) string {
	return filepath.Join(filepath.Dir(file), "."+filepath.Base(file)+"-"+rand.Text()[:8])
}

func writeWhole(file string, data []byte, mode fs.FileMode) error {
	if err := durable.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(file, data, mode); err != nil {
		return fmt.Errorf("write %s: %w", file, err)
	}
	return nil
}

// Remove implements [Store]. It removes a symbolic link, not its target.
func (d Dir) Remove(ctx context.Context, name string) error {
	file, err := d.resolve(ctx, "remove", name)
	if err != nil {
		return err
	}
	if err := os.Remove(file); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return durable.SyncName(file)
}

// List implements [Store]. A symbolic link is listed as a file, so that walking
// the lists never leads out of the folder.
func (d Dir) List(ctx context.Context, dir string) ([]string, error) {
	folder, err := d.resolve(ctx, "list", dir)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name()+"/")
		} else {
			names = append(names, entry.Name())
		}
	}
	slices.Sort(names)
	return names, nil
}
