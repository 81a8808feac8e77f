package store_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/store"
)

// eachStore runs a test on an empty store of every kind.
func eachStore(t *testing.T, test func(t *testing.T, s store.Store)) {
	t.Run("Dir", func(t *testing.T) { test(t, store.Dir(t.TempDir()+"/not/made/yet")) })
	t.Run("Memory", func(t *testing.T) { test(t, &store.Memory{}) })
	t.Run("Overlay", func(t *testing.T) { test(t, store.NewOverlay(store.Dir(t.TempDir()))) })
	t.Run("Sub", func(t *testing.T) { test(t, store.Sub(&store.Memory{}, "/etc/kubernetes")) })
}

func write(t *testing.T, s store.Store, name, content string) {
	t.Helper()
	require.NoError(t, s.Write(t.Context(), name, []byte(content), store.Private))
}

func read(t *testing.T, s store.Store, name string) string {
	t.Helper()
	data, err := s.Read(t.Context(), name)
	require.NoError(t, err)
	return string(data)
}

func list(t *testing.T, s store.Store, dir string) []string {
	t.Helper()
	names, err := s.List(t.Context(), dir)
	require.NoError(t, err)
	return names
}

func TestEverySpellingOfANameIsOneFile(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		write(t, s, "/etcd/ca.crt", "one")
		for _, name := range []string{"etcd/ca.crt", "//etcd//ca.crt", "./etcd/ca.crt", "x/../etcd/ca.crt"} {
			assert.Equal(t, "one", read(t, s, name), name)
		}
	})
}

func TestAbsentEmptyAndFolderAreToldApart(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		_, err := s.Read(t.Context(), "dir/a")
		assert.ErrorIs(t, err, fs.ErrNotExist)
		assert.Empty(t, list(t, s, "dir"))
		assert.NoError(t, s.Remove(t.Context(), "dir/a"))

		write(t, s, "dir/a", "")
		assert.Empty(t, read(t, s, "dir/a"))
		_, err = s.Read(t.Context(), "dir")
		require.Error(t, err)
		assert.NotErrorIs(t, err, fs.ErrNotExist)
		assert.Error(t, s.Write(t.Context(), "dir", nil, store.Public))
		assert.Error(t, s.Write(t.Context(), "dir/a/b", nil, store.Public))
		assert.Error(t, s.Remove(t.Context(), "dir"), "the folder is not empty")
		assert.Equal(t, []string{"a"}, list(t, s, "dir"))
	})
}

func TestListIsSortedAndMarksFolders(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		for _, name := range []string{"b", "a/x", "a/y/z", "a.crt", ".hidden"} {
			write(t, s, name, name)
		}
		assert.Equal(t, []string{".hidden", "a.crt", "a/", "b"}, list(t, s, "."))
		assert.Equal(t, []string{"x", "y/"}, list(t, s, "/a/"))
	})
}

func operations(ctx context.Context, s store.Store, name string) []error {
	_, readErr := s.Read(ctx, name)
	_, listErr := s.List(ctx, name)
	return []error{readErr, listErr, s.Write(ctx, name, nil, store.Public), s.Create(ctx, name, nil, store.Public), s.Remove(ctx, name)}
}

func TestNamesCannotLeadOut(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		for _, name := range []string{"../a", "/../a", "a/../../b"} {
			for _, err := range operations(t.Context(), s, name) {
				assert.ErrorContains(t, err, `".."`)
			}
		}
	})
}

func TestACancelledContextChangesNothing(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for _, err := range operations(ctx, s, "a") {
			assert.ErrorIs(t, err, context.Canceled)
		}
		assert.Empty(t, list(t, s, "."))
	})
}

func TestOneOfManyRacingCreatesWins(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		var group sync.WaitGroup
		var wins, winner atomic.Int64
		for i := range int64(16) {
			group.Go(func() {
				if err := s.Create(t.Context(), "ca.key", fmt.Append(nil, i), store.Private); err != nil {
					assert.ErrorIs(t, err, fs.ErrExist)
					return
				}
				wins.Add(1)
				winner.Store(i)
			})
		}
		group.Wait()
		assert.EqualValues(t, 1, wins.Load())
		assert.Equal(t, fmt.Sprint(winner.Load()), read(t, s, "ca.key"))
		assert.Equal(t, []string{"ca.key"}, list(t, s, "."), "nothing staged is left")
	})
}

func TestReadersNeverSeePartOfAWrite(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		contents := []string{strings.Repeat("a", 1<<16), strings.Repeat("b", 1<<17)}
		write(t, s, "f", contents[0])
		var done atomic.Bool
		var group sync.WaitGroup
		group.Go(func() {
			defer done.Store(true)
			for i := range 20 {
				assert.NoError(t, s.Write(t.Context(), "f", []byte(contents[i%2]), store.Public))
			}
		})
		for !done.Load() {
			assert.Contains(t, contents, read(t, s, "f"))
		}
		group.Wait()
	})
}

func TestBuffersAreNotShared(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		data := []byte("one")
		require.NoError(t, s.Write(t.Context(), "f", data, store.Public))
		data[0] = 'x'
		data, err := s.Read(t.Context(), "f")
		require.NoError(t, err)
		data[1] = 'x'
		assert.Equal(t, "one", read(t, s, "f"))
	})
}

func TestPutAndDeleteSayWhatTheyDid(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		var changes store.Changes
		record := func(change store.Change, err error) {
			require.NoError(t, err)
			changes = append(changes, change)
		}
		for _, content := range []string{"", "", "two"} {
			record(store.Put(t.Context(), s, "f", []byte(content), store.Public))
		}
		record(store.Delete(t.Context(), s, "f"))
		record(store.Delete(t.Context(), s, "f"))
		assert.Equal(t, "f created\nf updated: the content differed\nf deleted", changes.Changed().String())
		assert.Len(t, changes, 5)
	})
}

func TestPutAllReportsWhatItWroteBeforeAnError(t *testing.T) {
	eachStore(t, func(t *testing.T, s store.Store) {
		changes, err := store.PutAll(t.Context(), s, store.File{Name: "a", Mode: store.Public}, store.File{Name: "../out"}, store.File{Name: "b"})
		require.Error(t, err)
		assert.Equal(t, "a created", changes.String())
	})
}

// The same random calls go to a folder and to an overlay on a copy of it.
func TestAnOverlayAnswersAsTheRealFolderWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	names := []string{"a", "b", "d/a", "d/b", "d/e/a"}
	for range 20 {
		disk, base := store.Dir(t.TempDir()), store.Dir(t.TempDir())
		for _, name := range names[random.IntN(len(names)):] {
			write(t, disk, name, "0")
			write(t, base, name, "0")
		}
		overlay := store.NewOverlay(base)
		for range 15 {
			name, data, call := names[random.IntN(len(names))], fmt.Append(nil, random.IntN(2)), random.IntN(3)
			do := func(s store.Store) bool {
				switch call {
				case 0:
					return s.Write(t.Context(), name, data, store.Public) == nil
				case 1:
					return s.Create(t.Context(), name, data, store.Public) == nil
				}
				return s.Remove(t.Context(), name) == nil
			}
			require.Equal(t, do(disk), do(overlay))
		}
		require.Equal(t, contents(t, disk, "."), contents(t, overlay, "."))

		edits, err := overlay.Edits(t.Context())
		require.NoError(t, err)
		replayed := contents(t, base, ".")
		for _, edit := range edits {
			require.Equal(t, replayed[edit.Name], string(edit.Before))
			require.NotEqual(t, edit.Before, edit.After)
			if replayed[edit.Name] = string(edit.After); edit.Action == store.Deleted {
				delete(replayed, edit.Name)
			}
		}
		require.Equal(t, contents(t, disk, "."), replayed)
	}
}

func contents(t *testing.T, s store.Store, dir string) map[string]string {
	all := map[string]string{}
	for _, entry := range list(t, s, dir) {
		name := path.Join(dir, entry)
		if !strings.HasSuffix(entry, "/") {
			all[name] = read(t, s, name)
			continue
		}
		for below, content := range contents(t, s, name) {
			all[below] = content
		}
	}
	return all
}

func TestContentIsNeverPrinted(t *testing.T) {
	secret := []byte("hunter2hunter2")
	holder := &struct{ memory store.Memory }{}
	require.NoError(t, holder.memory.Write(t.Context(), "key", secret, store.Private))
	overlay := store.NewOverlay(&holder.memory)
	require.NoError(t, overlay.Write(t.Context(), "copy", secret, store.Private))
	edits, err := overlay.Edits(t.Context())
	require.NoError(t, err)

	var out bytes.Buffer
	for _, value := range []any{holder, &holder.memory, holder.memory.Files(), overlay, edits, store.Sub(overlay, "x")} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x"} {
			fmt.Fprintf(&out, verb, value)
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", value)
	}
	for _, form := range []string{"hunter2", "104 117 110", "0x68, 0x75", "68756e74", base64.StdEncoding.EncodeToString(secret)} {
		assert.NotContains(t, out.String(), form)
	}
}

func BenchmarkPutUnchanged(b *testing.B) {
	dir, data := store.Dir(b.TempDir()), make([]byte, 2048)
	for b.Loop() {
		_, err := store.Put(b.Context(), dir, "ca.crt", data, store.Public)
		require.NoError(b, err)
	}
}

func BenchmarkDirWrite(b *testing.B) {
	dir, data := store.Dir(b.TempDir()), make([]byte, 2048)
	for b.Loop() {
		require.NoError(b, dir.Write(b.Context(), "ca.crt", data, store.Public))
	}
}
