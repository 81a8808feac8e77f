//go:build lab

package e2e

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubeboot/kubeboot/e2e/lab"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/store"
)

// pkiInput is one input, spelt for this library and for kubeadm.
type pkiInput struct {
	name        string
	opts        pki.ClusterOptions
	port        uint16
	clusterName string
	cluster     string
}

var pkiInputs = []pkiInput{
	{name: "defaults", port: 6443, opts: pki.ClusterOptions{NodeName: "cp-1", Address: netip.MustParseAddr("192.0.2.10")}},
	{
		name: "everything set", port: 8443, clusterName: "blue",
		opts: pki.ClusterOptions{
			NodeName: "cp-2.example.com", Address: netip.MustParseAddr("2001:db8::2"),
			Endpoint:        endpoint.MustParse("api.example.com:443"),
			Network:         endpoint.Network{Services: endpoint.MustParseSubnets("fd00:96::/112,10.100.0.0/16"), DNSDomain: "blue.test"},
			APIServerNames:  []string{"*.apps.example.com", "198.51.100.7", "kubernetes"},
			EtcdServerNames: []string{"etcd.example.com"}, EtcdPeerNames: []string{"2001:db8::77"},
			KeyType: pki.ECDSAP256, CAValidity: 5000 * time.Hour, Validity: 100 * time.Hour,
		},
		cluster: `clusterName: blue
controlPlaneEndpoint: api.example.com:443
networking: {serviceSubnet: "fd00:96::/112,10.100.0.0/16", dnsDomain: blue.test}
apiServer: {certSANs: ["*.apps.example.com", 198.51.100.7, kubernetes]}
etcd: {local: {serverCertSANs: [etcd.example.com], peerCertSANs: ["2001:db8::77"]}}
encryptionAlgorithm: ECDSA-P256
caCertificateValidityPeriod: 5000h
certificateValidityPeriod: 100h
`,
	},
	{
		name: "external etcd", port: 6443,
		opts: pki.ClusterOptions{
			NodeName: "cp-3", Address: netip.MustParseAddr("192.0.2.10"), Endpoint: endpoint.MustParse("192.0.2.100:6443"),
			ExternalEtcd: true, KeyType: pki.ECDSAP256,
		},
		cluster: `controlPlaneEndpoint: 192.0.2.100:6443
etcd: {external: {endpoints: ["http://192.0.2.20:2379"]}}
encryptionAlgorithm: ECDSA-P256
`,
	},
}

func TestPKIAndKubeconfigsAgreeWithKubeadm(t *testing.T) {
	for _, version := range lab.Versions() {
		t.Run(version, func(t *testing.T) {
			booted := lab.New(t, version).Up(1)[0]
			for _, in := range pkiInputs {
				in.opts.Version = release.MustParse(version)
				t.Run(in.name, func(t *testing.T) {
					node, theirs, ours := booted.For(t), t.TempDir(), t.TempDir()
					in.runKubeadm(t, node, theirs)
					in.ensure(t, ours)
					assert.Equal(t, describePKIFolder(t, theirs), describePKIFolder(t, ours))

					assert.Empty(t, in.ensure(t, theirs).Changed(), "we keep kubeadm's files")
					in.requireKubeadmKeeps(t, node, ours)

					for _, ca := range []string{pki.ClusterCA, pki.FrontProxyCA, pki.EtcdCA} {
						require.NoError(t, store.Dir(ours).Remove(t.Context(), "pki/"+pki.KeyFile(ca)))
						require.NoError(t, store.Dir(theirs).Remove(t.Context(), "pki/"+pki.KeyFile(ca)))
					}
					assert.Empty(t, in.ensure(t, theirs).Changed(), "we accept kubeadm's files from an external CA")
					// With an external CA, the certs phase looks for the kubeconfigs in the default folder.
					node.Shell("mkdir -p /etc/kubernetes && cp " + ours + "/*.conf /etc/kubernetes/")
					in.requireKubeadmKeeps(t, node, ours)
					node.Shell("rm /etc/kubernetes/*.conf")
				})
			}
		})
	}
}

func (in pkiInput) runKubeadm(t *testing.T, node *lab.Node, dir string) {
	t.Helper()
	config := filepath.Join(t.TempDir(), "kubeadm.yaml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %q, bindPort: %d}
nodeRegistration: {name: %q}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
certificatesDir: %q
%s`, in.opts.Address, in.port, in.opts.NodeName, in.opts.Version, dir+"/pki", in.cluster), 0o600))
	node.Run("kubeadm", "init", "phase", "certs", "all", "--config", config)
	node.Run("kubeadm", "init", "phase", "kubeconfig", "all", "--config", config, "--kubeconfig-dir", dir)
}

func (in pkiInput) requireKubeadmKeeps(t *testing.T, node *lab.Node, dir string) {
	t.Helper()
	sums := "find " + dir + " -type f -exec sha256sum {} + | sort"
	before := node.Shell(sums)
	in.runKubeadm(t, node, dir)
	require.Equal(t, before, node.Shell(sums), "kubeadm keeps our files")
}

func (in pkiInput) ensure(t *testing.T, dir string) store.Changes {
	t.Helper()
	return in.ensureIn(t, store.Sub(store.Dir(dir), "pki"), store.Dir(dir))
}

func (in pkiInput) ensureIn(t *testing.T, certs, kubeconfigs store.Store) store.Changes {
	t.Helper()
	ctx := t.Context()
	set, err := pki.ClusterSet(in.opts)
	require.NoError(t, err)
	changes, err := pki.Ensure(ctx, certs, set)
	require.NoError(t, err)
	ca, err := pki.LoadCA(ctx, certs, pki.ClusterCA)
	require.NoError(t, err)
	files, err := kubeconfig.ClusterFiles(kubeconfig.ClusterOptions{
		Version: in.opts.Version, NodeName: in.opts.NodeName, Address: in.opts.Address, BindPort: in.port, Endpoint: in.opts.Endpoint,
	})
	require.NoError(t, err)
	opts := kubeconfig.Options{ClusterName: in.clusterName, KeyType: in.opts.KeyType, Validity: in.opts.Validity}
	more, err := kubeconfig.Ensure(ctx, kubeconfigs, ca, opts, files...)
	require.NoError(t, err)
	return append(changes, more...)
}

// describePKIFolder lists all about a folder that does not depend on chance or
// on the moment. It reads with the standard library and client-go alone.
func describePKIFolder(t *testing.T, dir string) string {
	t.Helper()
	var lines []string
	require.NoError(t, filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		require.NoError(t, err)
		if file == dir {
			return nil
		}
		lines = append(lines, fmt.Sprintf("%s %s", strings.TrimPrefix(file, dir), info.Mode()))
		if entry.IsDir() {
			return nil
		}
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		if !strings.HasSuffix(file, ".conf") {
			lines = append(lines, describePEM(t, data)...)
			return nil
		}
		cfg, err := clientcmd.Load(data)
		require.NoError(t, err)
		for _, cluster := range cfg.Clusters {
			lines = append(lines, describePEM(t, cluster.CertificateAuthorityData)...)
			cluster.CertificateAuthorityData = nil
		}
		for _, user := range cfg.AuthInfos {
			lines = append(lines, describePEM(t, slices.Concat(user.ClientCertificateData, user.ClientKeyData))...)
			user.ClientCertificateData, user.ClientKeyData = nil, nil
		}
		rest, err := clientcmd.Write(*cfg)
		lines = append(lines, string(rest))
		return err
	}))
	return strings.Join(lines, "\n")
}

func describePEM(t *testing.T, data []byte) (lines []string) {
	t.Helper()
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		lines = append(lines, "  "+block.Type)
		switch block.Type {
		case "PUBLIC KEY":
			key, err := x509.ParsePKIXPublicKey(block.Bytes)
			require.NoError(t, err)
			lines = append(lines, "    "+describePublicKey(key))
		case "CERTIFICATE":
			cert, err := x509.ParseCertificate(block.Bytes)
			require.NoError(t, err)
			var extensions []string
			for _, extension := range cert.Extensions {
				extensions = append(extensions, fmt.Sprint(extension.Id, extension.Critical))
			}
			lines = append(lines,
				fmt.Sprintf("    subject %s, issuer %s, CA %t, path length %d", cert.Subject, cert.Issuer, cert.IsCA, cert.MaxPathLen),
				fmt.Sprint("    names ", slices.Sorted(slices.Values(pki.Names(cert)))),
				fmt.Sprint("    usages ", cert.KeyUsage, cert.ExtKeyUsage, extensions),
				fmt.Sprint("    ", describePublicKey(cert.PublicKey), " ", cert.SignatureAlgorithm, ", short serial ", cert.SerialNumber.BitLen() < 64),
				fmt.Sprint("    lasts ", cert.NotAfter.Sub(cert.NotBefore).Truncate(5*time.Minute), ", backdated ", time.Since(cert.NotBefore) >= 5*time.Minute),
			)
		}
	}
	return lines
}

func describePublicKey(key any) string {
	switch key := key.(type) {
	case *rsa.PublicKey:
		return fmt.Sprint("RSA-", key.N.BitLen())
	case *ecdsa.PublicKey:
		return key.Params().Name
	}
	return fmt.Sprintf("%T", key)
}
