// Package durable changes folders such that the change survives a power cut.
// Syncing a file keeps its content, but its name is part of the folder.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// SyncName puts on disk that a file or a folder was made, renamed or removed.
func SyncName(name string) error {
	dir, err := os.Open(filepath.Dir(name))
	if err == nil {
		err = errors.Join(dir.Sync(), dir.Close())
	}
	// Not every system and file system can sync a folder, and it takes the right to list it.
	if runtime.GOOS == "windows" || errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// MkdirAll makes a folder with a mode, and those above it for all to read.
func MkdirAll(dir string, mode fs.FileMode) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return os.MkdirAll(dir, mode) // it says why this is no folder
	}
	if err := MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, mode); err != nil {
		return err
	}
	return SyncName(dir)
}

// Rename is [os.Rename].
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	if filepath.Dir(from) != filepath.Dir(to) {
		return errors.Join(SyncName(to), SyncName(from))
	}
	return SyncName(to)
}
