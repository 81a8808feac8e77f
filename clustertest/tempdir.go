package clustertest

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
)

// removeScript looks again, because processes that are being killed may still write.
const removeScript = `for attempt in 1 2 3 4 5; do [ -d "$1" ] || break; rm -rf -- "$1"; sleep 1; done`

// TempDir makes a private folder and returns its absolute path. It is deleted
// by remove, or when this process dies, however it dies.
func TempDir() (dir string, remove func() error, err error) {
	parent, err := filepath.Abs(os.TempDir())
	if err != nil {
		return "", nil, err
	}
	if dir, err = os.MkdirTemp(parent, "kubeboot-"); err != nil {
		return "", nil, err
	}
	guard, err := startGuard(removeScript, dir)
	if err != nil {
		return "", nil, errors.Join(err, os.Remove(dir))
	}
	return dir, sync.OnceValue(func() error { return errors.Join(os.RemoveAll(dir), guard.finish()) }), nil
}
