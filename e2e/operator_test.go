//go:build lab

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/e2e/lab"
)

const (
	operatorDir = "../examples/operator"
	// The lab has no provisioner, so the volume is made by hand.
	operatorTenant = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: blue}
spec:
  capacity: {storage: 8Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /var/lib/blue}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node1]}]}]}}
---
apiVersion: example.kubeboot.io/v1alpha1
kind: Tenant
metadata: {name: blue, namespace: tenants}
spec:
  version: v` + lab.DefaultVersion + `
  endpoint: 198.18.0.1:30443
  kubeadm: |
    apiVersion: kubeproxy.config.k8s.io/v1alpha1
    kind: KubeProxyConfiguration
    conntrack: {maxPerCore: 0}
    ---
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: ClusterConfiguration
    networking: {podSubnet: 10.244.0.0/16}
`
)

func TestOperatorHostsATenantThatKubeadmJoins(t *testing.T) {
	installer, image := buildInstaller(t), operatorImage(t)
	nodes := lab.New(t, "").Up(1, 2)
	host, worker, start := nodes[0], nodes[1], time.Now()
	done := func(what string) { t.Logf("%3.0f s: %s", time.Since(start).Seconds(), what) }
	hosting := func(args ...string) []string { return lab.Kubectl(append([]string{"-n", "tenants"}, args...)...) }
	t.Cleanup(func() {
		if t.Failed() {
			for _, args := range [][]string{
				{"get", "tenants,pods,deployments,pvc", "-o", "wide"}, {"get", "pods", "-A"}, {"get", "events"},
				{"logs", "--prefix", "--tail=30", "--ignore-errors", "-l", "app.kubernetes.io/instance=blue"}, {"logs", "--tail=60", "-l", "app=operator"},
			} {
				out, _ := host.Try(hosting(args...)...)
				t.Logf("kubectl %s:\n%s", args, out)
			}
			t.Log(worker.Logs())
		}
	})

	initWith(t, installer, host, setup{Init: "nodeRegistration: {taints: []}"})
	host.Run("ctr", "-n", "k8s.io", "images", "import", image)
	host.Kubectl("apply", "-f", operatorDir+"/deploy")
	host.Kubectl("wait", "--for=condition=Established", "crd/tenants.example.kubeboot.io")
	host.Run("mkdir", "/var/lib/blue")
	host.Write("/var/lib/tenant.yaml", operatorTenant)
	host.Kubectl("apply", "-f", "/var/lib/tenant.yaml")
	done("the hosting cluster has the operator and a Tenant")

	host.Run(hosting("wait", "--for=condition=Ready", "--timeout=150s", "tenant/blue")...)
	done("the tenant is ready")
	t.Log(host.Kubectl("get", "pods", "-A"))
	secret := func(name, key string) string {
		data, err := base64.StdEncoding.DecodeString(host.Run(hosting("get", "secret", name, "-o", "jsonpath={.data."+key+"}")...))
		require.NoError(t, err)
		return string(data)
	}
	assert.NotContains(t, host.Run(hosting("get", "tenant/blue", "-o", "yaml")...), secret("blue-join", "token"))

	worker.InstallKubeadm()
	worker.Shell(secret("blue-join", "command") + " " + lab.IgnoredChecks)
	worker.Write("/etc/kubernetes/admin.conf", secret("blue-kubeconfig", "value"))
	waitReady(worker, worker)
	done("kubeadm has added a Ready worker")
	assert.Equal(t, "node/node1\n", host.Kubectl("get", "nodes", "-o", "name"))

	generations := hosting("get", "deployments", "-l", "app.kubernetes.io/instance=blue", "-o", "jsonpath={.items[*].metadata.generation}")
	require.Equal(t, "1 1 1 1", host.Run(generations...))
	identity := lab.Kubectl("get", "node/node2", "-o", "jsonpath={.metadata.uid}")
	before := worker.Run(identity...)
	host.Write("/var/lib/tenant.yaml", operatorTenant+"    etcd: {local: {extraArgs: [{name: log-level, value: warn}]}}\n")
	host.Kubectl("apply", "-f", "/var/lib/tenant.yaml")
	host.Eventually("2 1 1 1", generations...)
	host.Run(hosting("rollout", "status", "--timeout=90s", "deployment/blue-etcd")...)
	worker.Eventually(before, identity...)
	done("etcd has rolled, and kept its data")

	// CoreDNS is ready only if it was scheduled, and reaches the tenant through the kubernetes Service.
	// The API server may leave its Service for a moment yet, for it notices late that etcd was away.
	worker.Eventually("successfully rolled out", lab.Kubectl("-n", "kube-system", "rollout", "status", "--timeout=30s", "deployment/coredns")...)
	worker.Eventually("CoreDNS", lab.Kubectl("-n", "kube-system", "logs", "deployment/coredns")...)
	done("the tenant runs pods")

	assert.NotContains(t, host.Run(hosting("logs", "--tail=-1", "-l", "app=operator")...), "forbidden")

	worker.PowerOff() // or its watches would hold the API server to the end of its grace period
	host.Run(hosting("delete", "tenant/blue")...)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		left, err := host.Try(hosting("get", "tenants,deployments,pods,services,secrets,pvc", "-o", "name")...)
		require.NoError(t, err, left)
		require.NotContains(t, left, "blue")
	}, 90*time.Second, time.Second)
	done("all of the tenant is gone")
}

// operatorImage builds the operator, and packs it under the name that its Deployment has.
func operatorImage(t *testing.T) string {
	t.Helper()
	program, image := filepath.Join(t.TempDir(), "operator"), filepath.Join(t.TempDir(), "image.tar")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-C", operatorDir, "-ldflags=-s", "-o", program).CombinedOutput()
	require.NoError(t, err, "%s", out)
	// Linking it statically would compile every package a second time.
	linked, _ := exec.CommandContext(t.Context(), "ldd", program).Output()
	files := map[string][]byte{}
	for _, name := range append(regexp.MustCompile(`/\S+\.so\S*`).FindAllString(string(linked), -1), program) {
		data, err := os.ReadFile(name)
		require.NoError(t, err)
		files[strings.TrimPrefix(name, filepath.Dir(program))[1:]] = data
	}
	pack := func(files map[string][]byte) []byte {
		var packed bytes.Buffer
		archive := tar.NewWriter(&packed)
		for name, data := range files {
			require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(data))}))
			_, err := archive.Write(data)
			require.NoError(t, err)
		}
		require.NoError(t, archive.Close())
		return packed.Bytes()
	}
	layer := pack(files)
	require.NoError(t, os.WriteFile(image, pack(map[string][]byte{
		"layer.tar":     layer,
		"config.json":   fmt.Appendf(nil, `{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, sha256.Sum256(layer)),
		"manifest.json": []byte(`[{"Config": "config.json", "RepoTags": ["example.com/tenant-operator:v1"], "Layers": ["layer.tar"]}]`),
	}), 0o600))
	return image
}
