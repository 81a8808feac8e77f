package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/kubeboot/kubeboot/internal/durable"
)

// linker is the optional sixth method of a [Store].
type linker interface {
	Link(ctx context.Context, name, target string) error
}

// Link makes name a symbolic link to target, a file in the same folder, in one
// step and whatever name was before.
//
// It needs a store with a method Link(ctx, name, target string) error, as [Dir]
// has, and as a [Sub] or an [Overlay] of one has. With any other store, the
// error matches [errors.ErrUnsupported].
func Link(ctx context.Context, s Store, name, target string) error {
	if !CanLink(s) {
		return &fs.PathError{Op: "link", Path: Locate(s, name), Err: errors.ErrUnsupported}
	}
	return s.(linker).Link(ctx, name, target)
}

// CanLink reports whether [Link] works on s.
func CanLink(s Store) bool {
	switch s := s.(type) {
	case sub:
		return CanLink(s.parent)
	case *Overlay:
		return CanLink(s.base)
	}
	_, ok := s.(linker)
	return ok
}

func checkTarget(name, target string) error {
	if target == "" || target == "." || target == ".." || target == path.Base(name) || strings.ContainsAny(target, `/\`) {
		return &fs.PathError{Op: "link", Path: name, Err: errors.New("the target must be the name of another file in the same folder")}
	}
	return nil
}

// Link is what the function [Link] calls.
func (d Dir) Link(ctx context.Context, name, target string) error {
	file, err := d.resolve(ctx, "link", name)
	if err := errors.Join(err, checkTarget(name, target)); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(filepath.Dir(file), target)); err != nil {
		return err
	}
	staged := stagingName(file)
	if err := os.Symlink(target, staged); err != nil {
		return err
	}
	defer os.Remove(staged)
	return durable.Rename(staged, file)
}

// Link records the link as a private copy of its target.
func (o *Overlay) Link(ctx context.Context, name, target string) error {
	if err := checkTarget(name, target); err != nil {
		return err
	}
	data, err := o.Read(ctx, path.Join(path.Dir(name), target))
	if err != nil {
		return err
	}
	return o.Write(ctx, name, data, Private)
}

func (s sub) Link(ctx context.Context, name, target string) error {
	name, err := s.resolve(ctx, "link", name)
	if err != nil {
		return err
	}
	return Link(ctx, s.parent, name, target)
}
