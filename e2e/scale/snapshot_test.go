//go:build linux

package scale_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/kubeboot/kubeboot/cluster/repair"
	"github.com/kubeboot/kubeboot/etcd"
	"github.com/kubeboot/kubeboot/staticpod"
)

// BenchmarkSnapshot's sizes are in MiB. It needs 4 GiB of disk.
func BenchmarkSnapshot(b *testing.B) {
	w, held := newWorld(b, staticpod.Etcd), 0
	client := must(etcd.Connect(b.Context(), w.PKI, etcd.Options{Endpoints: []string{w.Etcd.URL()}}))
	defer client.Close()
	host, file := w.node(b).host(), filepath.Join(w.Dir, "snapshot.db")
	save := func(b *testing.B) { must(repair.SnapshotEtcd(host, file).Run(b.Context())) }
	value := bytes.Repeat([]byte{'x'}, mebibyte)
	atSizes(b, w, []int{10, 100, 1024}, func(s *series) {
		for ; held < s.size; held++ {
			must(w.kv.Put(b.Context(), &pb.PutRequest{Key: fmt.Append(nil, "/filler/", held), Value: value}))
		}
		s.library("stream", func(b *testing.B) {
			require.Greater(b, must(client.Snapshot(b.Context(), io.Discard)).Size, int64(s.size)*mebibyte)
		})
		s.library("save", save)
		s.library("verify", func(b *testing.B) {
			saved := must(os.Open(file))
			defer saved.Close()
			must(etcd.VerifySnapshot(b.Context(), saved))
		}, func(b *testing.B) {
			if info, err := os.Stat(file); err != nil || info.Size() < int64(s.size)*mebibyte {
				save(b)
			}
		})
	})
}
