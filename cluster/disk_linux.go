package cluster

import (
	"context"
	"errors"
	"io/fs"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

func (localDisk) Mounts(context.Context) ([]string, error) {
	mounts, err := mountinfo.GetMounts(nil)
	points := make([]string, len(mounts))
	for i, mount := range mounts {
		points[i] = mount.Mountpoint
	}
	return points, err
}

func (localDisk) Unmount(_ context.Context, dir string, flags []string) error {
	values := map[string]int{
		"MNT_FORCE": unix.MNT_FORCE, "MNT_DETACH": unix.MNT_DETACH,
		"MNT_EXPIRE": unix.MNT_EXPIRE, "UMOUNT_NOFOLLOW": unix.UMOUNT_NOFOLLOW,
	}
	bits := 0
	for _, flag := range flags {
		bits |= values[flag]
	}
	// A mount that went with a peer that it propagates from is no longer one.
	if err := unix.Unmount(dir, bits); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "unmount", Path: dir, Err: err}
	}
	return nil
}
