package etcd_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/staticpod"
)

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestASnapshotIsVerifiedAndNeedsNoQuorum(t *testing.T) {
	t.Parallel()
	for _, version := range []string{etcd35, etcd36} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, version)
			client, second := c.connect(etcd.Options{}), c.newNode()
			require.NoError(t, c.join(client, second))
			second.process.Stop()
			awaitHealth(t, client, func(h etcd.Health) bool { return !h.Quorum })

			var file bytes.Buffer
			taken, err := client.Snapshot(t.Context(), &file)
			require.NoError(t, err)
			assert.Equal(t, int64(file.Len()), taken.Size)
			read, err := etcd.VerifySnapshot(t.Context(), iotest.OneByteReader(bytes.NewReader(file.Bytes())))
			require.NoError(t, err)
			assert.Equal(t, taken, read)

			_, err = client.Snapshot(t.Context(), fullDisk{})
			assert.ErrorIs(t, err, syscall.ENOSPC)
		})
	}
}

// madeUpSnapshot has a snapshot's frame around nothing.
func madeUpSnapshot(size int) []byte {
	database := make([]byte, size)
	binary.LittleEndian.PutUint32(database[16:], 0xED0CDAED)
	sum := sha256.Sum256(database)
	return append(database, sum[:]...)
}

func TestASnapshotThatIsCutOrAlteredAnywhereIsRefused(t *testing.T) {
	whole := madeUpSnapshot(2048)
	_, err := etcd.VerifySnapshot(t.Context(), bytes.NewReader(whole))
	require.NoError(t, err)
	for i := range whole {
		altered := slices.Clone(whole)
		altered[i] ^= 1
		for _, data := range [][]byte{whole[:i], altered} {
			_, err := etcd.VerifySnapshot(t.Context(), bytes.NewReader(data))
			require.ErrorIs(t, err, etcd.ErrBadSnapshot, "at byte %d", i)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = etcd.VerifySnapshot(ctx, bytes.NewReader(whole))
	assert.ErrorIs(t, err, context.Canceled)
}

func TestVerifyingTakesConstantMemory(t *testing.T) {
	data := madeUpSnapshot(64 << 20)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := etcd.VerifySnapshot(t.Context(), struct{ io.Reader }{bytes.NewReader(data)})
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(8<<20))
}

func FuzzVerifySnapshot(f *testing.F) {
	f.Add(madeUpSnapshot(512))
	f.Fuzz(func(t *testing.T, data []byte) {
		if snapshot, err := etcd.VerifySnapshot(t.Context(), bytes.NewReader(data)); err != nil {
			assert.ErrorIs(t, err, etcd.ErrBadSnapshot)
		} else {
			assert.Equal(t, int64(len(data)), snapshot.Size)
		}
	})
}

func TestEachRestoreMakesAnotherCluster(t *testing.T) {
	pods, err := staticpod.Build(staticpod.Options{NodeName: "cp", Address: loopback}, staticpod.Etcd)
	require.NoError(t, err)
	restore := etcd.Restore{Member: pods[0], Source: "/backup.db", Target: "/var/lib/etcd/new"}
	first, err := restore.Args()
	require.NoError(t, err)
	assert.Subset(t, first, []string{"--initial-cluster=cp=https://127.0.0.1:2380", "--bump-revision=1000000000", "--mark-compacted"})
	assert.NotContains(t, first, "--skip-hash-check")
	second, err := restore.Args()
	require.NoError(t, err)
	assert.NotEqual(t, first, second)

	pod, err := restore.Pod()
	require.NoError(t, err)
	assert.Equal(t, pods[0].Spec.Containers[0].Image, pod.Spec.Containers[0].Image)
	assert.NotContains(t, strings.Join(pod.Spec.Containers[0].Command, " "), "/var/lib/etcd")
}
