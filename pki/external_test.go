package pki_test

import (
	"errors"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/store"
)

func TestEachCAIsExternalOnItsOwn(t *testing.T) {
	s := filled(t)
	remove(t, s, "ca.key", "etcd/peer.crt")
	assert.Equal(t, "etcd/peer.crt created", ensure(t, s, clusterSet()).String())
}

func TestAnExternalCANamesAllThatIsLacking(t *testing.T) {
	s, opts := filled(t), options()
	remove(t, s, "ca.key", "apiserver-kubelet-client.crt", "apiserver-kubelet-client.key")
	opts.APIServerNames = []string{"api2.example.com"}
	err := refused(t, s, must(pki.ClusterSet(opts)))
	external, ok := errors.AsType[*pki.ExternalCAError](err)
	require.True(t, ok)
	assert.Len(t, external.Problems, 3)
	assert.ErrorIs(t, err, pki.ErrExternalCA)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, "apiserver.crt: name api2.example.com was missing; apiserver-kubelet-client.crt: absent; apiserver-kubelet-client.key: absent")
}

func TestCSRsSignedByAnIntermediateSatisfyAnExternalRoot(t *testing.T) {
	ctx, s, set := t.Context(), new(store.Memory), clusterSet()
	root := newCA("Example Root", nil)
	lower := newCA("Example Issuing", root)
	write(t, s, "ca.crt", pki.EncodeCertificates(root.Cert))
	ensure(t, s, set.Only(pki.EtcdCA, pki.FrontProxyCA))

	assert.Equal(t, "apiserver.key created\napiserver.csr created\napiserver-kubelet-client.key created\napiserver-kubelet-client.csr created",
		must(pki.EnsureCSRs(ctx, s, set)).String())
	assert.Empty(t, must(pki.EnsureCSRs(ctx, s, set)).Changed())
	for _, leaf := range set.Only(pki.APIServer, pki.APIServerKubeletClient).Leaves {
		signed := must(lower.Sign(must(pki.ParseCSR(read(t, s, leaf.Name+".csr"))), pki.Request{Usage: leaf.Request.Usage}))
		write(t, s, pki.CertFile(leaf.Name), pki.EncodeCertificates(signed, lower.Cert))
	}
	ensure(t, s, set)
	assert.Empty(t, must(pki.EnsureCSRs(ctx, s, set)))

	write(t, s, "apiserver.crt", pki.EncodeCertificates(cert(t, s, pki.APIServer)))
	assert.ErrorIs(t, refused(t, s, set), pki.ErrUntrusted, "without the intermediate")
}

func TestAnExternalCAChoosesItsSubjectsExceptTheFrontProxys(t *testing.T) {
	for name, ca := range map[string]string{pki.APIServerEtcdClient: pki.EtcdCA, pki.FrontProxyClient: pki.FrontProxyCA} {
		s, req := filled(t), client("another name")
		req.Key = must(pki.LoadKey(t.Context(), s, name))
		write(t, s, pki.CertFile(name), pki.EncodeCertificates(must(must(pki.LoadCA(t.Context(), s, ca)).Issue(req)).Cert))
		remove(t, s, pki.KeyFile(ca))
		_, err := pki.Ensure(t.Context(), s, clusterSet())
		assert.Equal(t, name == pki.FrontProxyClient, err != nil, err)
	}
}
