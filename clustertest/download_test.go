package clustertest

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func FuzzFindSum(f *testing.F) {
	f.Add("")
	f.Add(fmt.Sprintf("%x *./other.zip\r\n\r\n", sha256.Sum256(nil)))
	f.Fuzz(func(t *testing.T, others string) {
		if sum, ok := findSum(others, "etcd.tar.gz"); ok {
			assert.Contains(t, others, sum)
			return
		}
		want := fmt.Sprintf("%x", sha256.Sum256([]byte(others)))
		got, _ := findSum(others+"\n"+want+"  etcd.tar.gz\n", "etcd.tar.gz")
		assert.Equal(t, want, got)
	})
}
