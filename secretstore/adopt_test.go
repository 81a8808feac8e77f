package secretstore_test

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/secretstore"
)

// Cluster API's CAs all have one name, serial number zero, and may sign no CA.
func clusterAPICA() *pki.CA {
	key := must(pki.GenerateKey(pki.RSA2048))
	template := &x509.Certificate{
		SerialNumber: new(big.Int), Subject: pkix.Name{CommonName: "kubernetes"},
		NotBefore: time.Now().Add(-day), NotAfter: time.Now().Add(3650 * day),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	return &pki.CA{Cert: must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))), Signer: key}
}

func TestClusterAPIsSecretsAreAdoptedUntouched(t *testing.T) {
	sp, ca := newSpace(t), clusterAPICA()
	create := func(suffix string, data map[string][]byte) {
		secret := secretWith("blue-"+suffix, data)
		secret.Type, secret.Labels = "cluster.x-k8s.io/secret", map[string]string{"cluster.x-k8s.io/cluster-name": "blue"}
		secret.OwnerReferences = []metav1.OwnerReference{{
			APIVersion: "controlplane.cluster.x-k8s.io/v1beta1", Kind: "KubeadmControlPlane", Name: "blue", UID: "theirs", Controller: new(true),
		}}
		sp.create(secret)
	}
	for suffix, ca := range map[string]*pki.CA{"ca": ca, "etcd": clusterAPICA(), "proxy": clusterAPICA()} {
		create(suffix, map[string][]byte{"tls.crt": pki.EncodeCertificates(ca.Cert), "tls.key": must(pki.EncodeKey(ca.Signer))})
	}
	sa := must(pki.GenerateKey(pki.RSA2048))
	create("sa", map[string][]byte{"tls.crt": must(pki.EncodePublicKeys(sa.Public())), "tls.key": must(pki.EncodeKey(sa))})
	admin := must(kubeconfig.ForClient(endpoint.FromAddr(address, 6443), ca,
		kubeconfig.User{Name: "kubernetes-admin", Groups: []string{"system:masters"}}, kubeconfig.Options{ClusterName: "blue"}))
	create("kubeconfig", map[string][]byte{"value": []byte(strings.ReplaceAll(string(must(admin.Marshal())), "kubernetes-admin", "blue-admin"))})
	theirs, tn := sp.snapshot(), quick
	tn.admin = &kubeconfig.ClusterAPIAdmin

	tn.mustReconcile(t, sp.open(secretstore.ClusterAPI("blue"), owned("ours")))
	all := sp.snapshot()
	require.Len(t, all, 7)
	for name, secret := range all {
		if theirs[name] != nil {
			assert.Equal(t, theirs[name], secret)
			continue
		}
		assert.Equal(t, corev1.SecretType("cluster.x-k8s.io/secret"), secret.Type)
		assert.Equal(t, theirs["blue-ca"].Labels, secret.Labels)
		assert.Equal(t, owned("ours").Owners, secret.OwnerReferences)
	}
	tn.requireWhole(t, sp.open(secretstore.ClusterAPI("blue")))
}
