package store

import (
	"bytes"
	"context"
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

// File is a file with its content. Printing, logging or marshalling it shows
// no content.
type File struct {
	Name string
	Data []byte `json:"-"`
	Mode fs.FileMode
}

// Format prints the name, mode and size.
func (f File) Format(w fmt.State, _ rune) {
	_, _ = fmt.Fprintf(w, "%s (%#o, %d bytes)", f.Name, uint32(f.Mode), len(f.Data))
}

// LogValue logs what [File.Format] prints.
func (f File) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(f)) }

// Memory keeps files in memory. The zero value is empty and ready to use.
type Memory struct {
	mu sync.RWMutex
	// A function hides a file from fmt, which walks into unexported fields.
	files map[string]func() File
}

// Files returns a copy of every file, sorted by name.
func (m *Memory) Files() []File {
	m.mu.RLock()
	defer m.mu.RUnlock()
	files := make([]File, 0, len(m.files))
	for _, name := range slices.Sorted(maps.Keys(m.files)) {
		file := m.files[name]()
		file.Data = bytes.Clone(file.Data)
		files = append(files, file)
	}
	return files
}

// Format prints the files' names, and no content.
func (m *Memory) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, fmt.Sprint(m.Files())) }

// Read implements [Store].
func (m *Memory) Read(ctx context.Context, name string) ([]byte, error) {
	key, err := begin(ctx, "read", name)
	if err != nil {
		return nil, err
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	file, ok := m.files[key]
	if !ok && m.isFolder(key) {
		return nil, &fs.PathError{Op: "read", Path: name, Err: errNotFile}
	}
	if !ok {
		return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
	}
	return bytes.Clone(file().Data), nil
}

func (m *Memory) isFolder(key string) bool {
	prefix := key + "/"
	for name := range m.files {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return key == "."
}

// Write implements [Store].
func (m *Memory) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	return m.put(ctx, File{name, data, mode}, true)
}

// Create implements [Store].
func (m *Memory) Create(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	return m.put(ctx, File{name, data, mode}, false)
}

func (m *Memory) put(ctx context.Context, file File, replace bool) error {
	key, err := begin(ctx, "write", file.Name)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, exists := m.files[key]; exists && !replace {
		return &fs.PathError{Op: "create", Path: file.Name, Err: fs.ErrExist}
	}
	// What no disk could hold is refused here, and not when it is copied to one.
	if m.isFolder(key) {
		return &fs.PathError{Op: "write", Path: file.Name, Err: errNotFile}
	}
	for dir := path.Dir(key); dir != "."; dir = path.Dir(dir) {
		if m.files[dir] != nil {
			return fmt.Errorf("write %s: %s is a file, not a folder", file.Name, dir)
		}
	}
	if m.files == nil {
		m.files = map[string]func() File{}
	}
	kept := File{key, bytes.Clone(file.Data), file.Mode}
	m.files[key] = func() File { return kept }
	return nil
}

// Remove implements [Store].
func (m *Memory) Remove(ctx context.Context, name string) error {
	key, err := begin(ctx, "remove", name)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.files) > 0 && m.isFolder(key) {
		return &fs.PathError{Op: "remove", Path: name, Err: errNotEmpty}
	}
	delete(m.files, key)
	return nil
}

// List implements [Store].
func (m *Memory) List(ctx context.Context, dir string) ([]string, error) {
	key, err := begin(ctx, "list", dir)
	if err != nil {
		return nil, err
	}
	prefix := key + "/"
	if key == "." {
		prefix = ""
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	var names []string
	for name := range m.files {
		if below, ok := strings.CutPrefix(name, prefix); ok {
			names = append(names, strings.SplitAfter(below, "/")[0])
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}
