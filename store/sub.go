package store

import (
	"context"
	"io/fs"
	"path"
)

// Sub returns the part of s below a folder.
func Sub(s Store, dir string) Store { return sub{s, dir} }

type sub struct {
	parent Store
	dir    string
}

func (s sub) Locate(name string) string { return Locate(s.parent, path.Join(s.dir, name)) }

func (s sub) resolve(ctx context.Context, op, name string) (string, error) {
	cleaned, err := begin(ctx, op, name)
	return path.Join(s.dir, cleaned), err
}

func (s sub) Read(ctx context.Context, name string) ([]byte, error) {
	name, err := s.resolve(ctx, "read", name)
	if err != nil {
		return nil, err
	}
	return s.parent.Read(ctx, name)
}

func (s sub) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	name, err := s.resolve(ctx, "write", name)
	if err != nil {
		return err
	}
	return s.parent.Write(ctx, name, data, mode)
}

func (s sub) Create(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	name, err := s.resolve(ctx, "create", name)
	if err != nil {
		return err
	}
	return s.parent.Create(ctx, name, data, mode)
}

func (s sub) Remove(ctx context.Context, name string) error {
	name, err := s.resolve(ctx, "remove", name)
	if err != nil {
		return err
	}
	return s.parent.Remove(ctx, name)
}

func (s sub) List(ctx context.Context, dir string) ([]string, error) {
	dir, err := s.resolve(ctx, "list", dir)
	if err != nil {
		return nil, err
	}
	return s.parent.List(ctx, dir)
}
