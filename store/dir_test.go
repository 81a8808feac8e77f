//go:build unix

package store_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/kubeboot/kubeboot/store"
)

func TestModesDoNotDependOnTheUmask(t *testing.T) {
	dir := store.Dir(t.TempDir())
	defer unix.Umask(unix.Umask(0o077))
	require.NoError(t, dir.Write(t.Context(), "ca.crt", nil, store.Public))
	require.NoError(t, dir.Create(t.Context(), "ca.key", nil, store.Private))
	for name, mode := range map[string]fs.FileMode{"ca.crt": 0o644, "ca.key": 0o600} {
		info, err := os.Stat(dir.Locate(name))
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode())
	}
}

func TestALinkIsWrittenThroughAndRemovedAlone(t *testing.T) {
	dir, elsewhere := store.Dir(t.TempDir()), store.Dir(t.TempDir())
	write(t, elsewhere, "key", "old")
	require.NoError(t, os.Symlink(elsewhere.Locate("key"), dir.Locate("key")))
	require.NoError(t, os.Symlink(string(elsewhere), dir.Locate("folder")))
	write(t, dir, "key", "new")
	assert.Equal(t, []string{"folder", "key"}, list(t, dir, "."))
	for _, s := range []store.Store{store.NewOverlay(dir), dir} {
		require.NoError(t, s.Remove(t.Context(), "key"))
		require.NoError(t, s.Remove(t.Context(), "folder"))
		assert.Empty(t, list(t, s, "."))
	}
	assert.Equal(t, "new", read(t, elsewhere, "key"))
}

func TestAFileOnAMissingDiskIsBrokenNotAbsent(t *testing.T) {
	dir, gone := store.Dir(t.TempDir()), filepath.Join(t.TempDir(), "unmounted")
	require.NoError(t, os.Symlink(gone, dir.Locate("ca.key")))
	require.NoError(t, os.Symlink(gone, dir.Locate("etcd")))
	for _, name := range []string{"ca.key", "etcd/ca.key"} {
		_, err := dir.Read(t.Context(), name)
		assert.ErrorContains(t, err, gone)
		assert.NotErrorIs(t, err, fs.ErrNotExist)
		assert.ErrorContains(t, dir.Write(t.Context(), name, nil, store.Private), gone)
	}
}

func TestPipesAndHugeFilesAreRefusedAtOnce(t *testing.T) {
	dir := store.Dir(t.TempDir())
	require.NoError(t, unix.Mkfifo(dir.Locate("pipe"), 0o600))
	_, err := dir.Read(t.Context(), "pipe")
	assert.ErrorContains(t, err, "not a regular file")

	write(t, dir, "huge", "")
	require.NoError(t, os.Truncate(dir.Locate("huge"), 1<<30))
	_, err = dir.Read(t.Context(), "huge")
	assert.ErrorContains(t, err, "4 MiB")
}

func TestALinkToTheNullDeviceIsAnEmptyFile(t *testing.T) {
	dir := store.Dir(t.TempDir())
	require.NoError(t, os.Symlink(os.DevNull, dir.Locate("masked.service")))
	data, err := dir.Read(t.Context(), "masked.service")
	require.NoError(t, err)
	assert.Empty(t, data)
}

func TestAWriteThatRunsOutOfRoomLeavesTheOldFile(t *testing.T) {
	dir := store.Dir(t.TempDir())
	write(t, dir, "ca.crt", "old")
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &limit))
	const room = 64 << 20 // more than the files that go test itself has open
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: room, Max: limit.Max}))
	data := make([]byte, room+1)
	writeErr, createErr := dir.Write(t.Context(), "ca.crt", data, store.Public), dir.Create(t.Context(), "ca.key", data, store.Private)
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &limit))

	assert.ErrorContains(t, writeErr, dir.Locate("ca.crt"))
	assert.ErrorContains(t, createErr, dir.Locate("ca.key"))
	assert.Equal(t, "old", read(t, dir, "ca.crt"))
	assert.Equal(t, []string{"ca.crt"}, list(t, dir, "."))
}

func TestLink(t *testing.T) {
	dir := store.Dir(t.TempDir())
	write(t, dir, "pki/first", "1")
	write(t, dir, "pki/current", "a plain file")
	overlay := store.NewOverlay(dir)
	for _, s := range []store.Store{store.Sub(overlay, "pki"), store.Sub(dir, "pki")} {
		assert.Equal(t, "a plain file", read(t, dir, "pki/current"))
		require.NoError(t, store.Link(t.Context(), s, "current", "first"))
		for _, target := range []string{"", "..", "../first", "current", "absent"} {
			assert.Error(t, store.Link(t.Context(), s, "current", target), target)
		}
		assert.Equal(t, "1", read(t, s, "current"))
	}
	target, err := os.Readlink(dir.Locate("pki/current"))
	require.NoError(t, err)
	assert.Equal(t, "first", target)
	assert.Equal(t, []string{"current", "first"}, list(t, dir, "pki"))

	memory := &store.Memory{}
	for _, s := range []store.Store{memory, store.Sub(memory, "pki"), store.NewOverlay(memory)} {
		assert.ErrorIs(t, store.Link(t.Context(), s, "current", "first"), errors.ErrUnsupported)
	}
}
