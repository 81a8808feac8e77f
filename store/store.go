// Package store says where files live, and what an Ensure did to them.
//
// Every package that writes files takes a [Store]: a folder ([Dir]), memory
// ([Memory]), a record of changes laid over another store ([Overlay]),
// Secrets (package secretstore), or your own five methods over SSH or a
// database. Every Ensure function reports [Changes], and is safe to call twice.
package store

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// The two modes that files are written with.
const (
	Public  fs.FileMode = 0o644
	Private fs.FileMode = 0o600
)

// Store holds files under slash-separated names, such as "etcd/ca.crt". A
// leading slash makes no difference, so a store of a node's root folder takes
// the node's absolute paths. Implementations must be safe for concurrent use.
//
// A store that also has a method Locate(name string) string gets its own
// description of a file, such as a full path, into error messages.
type Store interface {
	// Read returns a file's content. The error matches [fs.ErrNotExist] if,
	// and only if, the file is absent.
	Read(ctx context.Context, name string) ([]byte, error)
	// Write creates or replaces a file, with any folders above it. Readers
	// see the old content or the new, never a part.
	Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error
	// Create is Write for a file that must not exist yet. If it does, the
	// error matches [fs.ErrExist]: of two racing callers, exactly one wins.
	Create(ctx context.Context, name string, data []byte, mode fs.FileMode) error
	// Remove deletes a file or an empty folder. An absent one is no error.
	Remove(ctx context.Context, name string) error
	// List returns the sorted names of what is directly in a folder, with a
	// slash after each subfolder. An absent folder is empty; "." is the root.
	List(ctx context.Context, dir string) ([]string, error)
}

// Put makes a file hold data, and writes only if it does not yet.
func Put(ctx context.Context, s Store, name string, data []byte, mode fs.FileMode) (Change, error) {
	change := Change{Name: name, Action: Updated, Reason: "the content differed"}
	switch old, err := s.Read(ctx, name); {
	case errors.Is(err, fs.ErrNotExist):
		change = Change{Name: name, Action: Created}
	case err != nil:
		return Change{}, err
	case bytes.Equal(old, data):
		return Change{Name: name, Action: Unchanged}, nil
	}
	if err := s.Write(ctx, name, data, mode); err != nil {
		return Change{}, err
	}
	return change, nil
}

// PutAll is [Put] for several files, in their order. It stops at the first error.
func PutAll(ctx context.Context, s Store, files ...File) (Changes, error) {
	var changes Changes
	for _, file := range files {
		change, err := Put(ctx, s, file.Name, file.Data, file.Mode)
		if err != nil {
			return changes, err
		}
		changes = append(changes, change)
	}
	return changes, nil
}

// Delete removes a file, and reports whether there was one.
func Delete(ctx context.Context, s Store, name string) (Change, error) {
	if _, err := s.Read(ctx, name); errors.Is(err, fs.ErrNotExist) {
		return Change{Name: name, Action: Unchanged}, nil
	}
	if err := s.Remove(ctx, name); err != nil {
		return Change{}, err
	}
	return Change{Name: name, Action: Deleted}, nil
}

// Locate describes where s keeps a file, for messages.
func Locate(s Store, name string) string {
	if locator, ok := s.(interface{ Locate(name string) string }); ok {
		return locator.Locate(name)
	}
	return name
}

var (
	errOutside  = errors.New(`a name cannot lead out of the store with ".."`)
	errNotFile  = errors.New("not a regular file")
	errNotEmpty = errors.New("the folder is not empty")
)

// begin starts an operation: it checks the context and returns the name in
// its one spelling, with no leading slash and "." for the root.
func begin(ctx context.Context, op, name string) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	cleaned := path.Clean(strings.TrimLeft(name, "/"))
	if slices.Contains(strings.Split(cleaned, "/"), "..") {
		return "", &fs.PathError{Op: op, Path: name, Err: errOutside}
	}
	return cleaned, nil
}
