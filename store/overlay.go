package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
)

// Overlay reads from another store and keeps every write and removal to
// itself, so that later reads see them and the other store stays as it was.
// It is the file half of a dry run.
type Overlay struct {
	base    Store
	written Memory

	mu      sync.Mutex
	removed map[string]bool
}

// NewOverlay returns an overlay with no edits yet.
func NewOverlay(base Store) *Overlay { return &Overlay{base: base, removed: map[string]bool{}} }

// Edit is one file that differs between an [Overlay] and the store below it.
// Printing, logging or marshalling it shows no content.
type Edit struct {
	Change
	Before, After []byte `json:"-"`
	Mode          fs.FileMode
}

// Format prints the [Change].
func (e Edit) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, e.String()) }

// LogValue logs the [Change].
func (e Edit) LogValue() slog.Value { return slog.StringValue(e.String()) }

// Edits returns the net differences from the store below, sorted by name.
// A deleted file that cannot be read, such as a socket, has no Before.
func (o *Overlay) Edits(ctx context.Context) ([]Edit, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	var edits []Edit
	for _, file := range o.written.Files() {
		edit := Edit{Change: Change{Name: file.Name, Action: Updated}, After: file.Data, Mode: file.Mode}
		var err error
		switch edit.Before, err = o.base.Read(ctx, file.Name); {
		case errors.Is(err, fs.ErrNotExist):
			edit.Action = Created
		case err != nil:
			return nil, err
		case bytes.Equal(edit.Before, edit.After):
			continue
		}
		edits = append(edits, edit)
	}
	for name := range maps.Keys(o.removed) {
		siblings, err := o.base.List(ctx, path.Dir(name))
		if err != nil {
			return nil, err
		}
		if slices.Contains(siblings, path.Base(name)) {
			before, _ := o.base.Read(ctx, name)
			edits = append(edits, Edit{Change: Change{Name: name, Action: Deleted}, Before: before})
		}
	}
	slices.SortFunc(edits, func(a, b Edit) int { return strings.Compare(a.Name, b.Name) })
	return edits, nil
}

// Locate describes where the store below keeps a file.
func (o *Overlay) Locate(name string) string { return Locate(o.base, name) }

// Format prints no content.
func (o *Overlay) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, "overlay on "+o.Locate(".")) }

// Read implements [Store].
func (o *Overlay) Read(ctx context.Context, name string) ([]byte, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.read(ctx, name)
}

func (o *Overlay) read(ctx context.Context, name string) ([]byte, error) {
	key, err := begin(ctx, "read", name)
	if err != nil {
		return nil, err
	}
	if data, err := o.written.Read(ctx, name); !errors.Is(err, fs.ErrNotExist) || o.removed[key] {
		return data, err
	}
	return o.base.Read(ctx, name)
}

// Write implements [Store].
func (o *Overlay) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.write(ctx, name, data, mode)
}

func (o *Overlay) write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	key, err := begin(ctx, "write", name)
	if err != nil {
		return err
	}
	if err := o.written.Write(ctx, name, data, mode); err != nil {
		return err
	}
	delete(o.removed, key)
	return nil
}

// Create implements [Store].
func (o *Overlay) Create(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch _, err := o.read(ctx, name); {
	case err == nil:
		return &fs.PathError{Op: "create", Path: o.Locate(name), Err: fs.ErrExist}
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	return o.write(ctx, name, data, mode)
}

// Remove implements [Store].
func (o *Overlay) Remove(ctx context.Context, name string) error {
	key, err := begin(ctx, "remove", name)
	if err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	// A link to a folder can be listed too, but is removed like a file.
	if inside, _ := o.list(ctx, key); len(inside) > 0 {
		if siblings, _ := o.list(ctx, path.Dir(key)); !slices.Contains(siblings, path.Base(key)) {
			return &fs.PathError{Op: "remove", Path: o.Locate(name), Err: errNotEmpty}
		}
	}
	o.removed[key] = true
	return o.written.Remove(ctx, name)
}

// List implements [Store].
func (o *Overlay) List(ctx context.Context, dir string) ([]string, error) {
	key, err := begin(ctx, "list", dir)
	if err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.list(ctx, key)
}

func (o *Overlay) list(ctx context.Context, key string) ([]string, error) {
	names, err := o.written.List(ctx, key)
	if err != nil || o.removed[key] {
		return names, err
	}
	below, err := o.base.List(ctx, key)
	if err != nil {
		return nil, err
	}
	for _, name := range below {
		if !o.removed[path.Join(key, name)] {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}
