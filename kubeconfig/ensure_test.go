package kubeconfig_test

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/store"
)

var (
	node        = kubeconfig.ClusterOptions{NodeName: "NODE-1", Address: netip.MustParseAddr("192.0.2.10")}
	allFiles    = must(kubeconfig.ClusterFiles(node))
	adminFile   = must(kubeconfig.ClusterFiles(node, kubeconfig.AdminFile))[0]
	kubeletFile = must(kubeconfig.ClusterFiles(node, kubeconfig.KubeletFile))[0]
)

func inYears(n int) kubeconfig.Options {
	return kubeconfig.Options{KeyType: pki.ECDSAP256, Now: func() time.Time { return time.Now().AddDate(n, 0, 0) }}
}

// ensure returns what changed, having checked that a second call changes nothing.
func ensure(t *testing.T, s store.Store, ca *pki.CA, opts kubeconfig.Options, files ...kubeconfig.File) string {
	t.Helper()
	changes, err := kubeconfig.Ensure(t.Context(), s, ca, opts, files...)
	require.NoError(t, err)
	require.Empty(t, must(kubeconfig.Ensure(t.Context(), s, ca, opts, files...)).Changed())
	return changes.Changed().String()
}

func refused(t *testing.T, s *store.Memory, ca *pki.CA, opts kubeconfig.Options, files ...kubeconfig.File) error {
	t.Helper()
	before := s.Files()
	_, err := kubeconfig.Ensure(t.Context(), s, ca, opts, files...)
	require.Error(t, err)
	require.Equal(t, before, s.Files())
	return err
}

func load(t *testing.T, s store.Store, file kubeconfig.File) *kubeconfig.Config {
	return must(kubeconfig.Load(t.Context(), s, file.Name))
}

func keyless(ca *pki.CA) *pki.CA { return &pki.CA{Cert: ca.Cert, Others: ca.Others} }

func TestEachFilePointsAtTheRightServer(t *testing.T) {
	opts := node
	opts.Endpoint = endpoint.MustParse("api.example.com:443")
	shared := func() (names []string) {
		for _, file := range must(kubeconfig.ClusterFiles(opts)) {
			if file.Server == opts.Endpoint {
				names = append(names, file.Name)
			}
		}
		return names
	}
	assert.Equal(t, []string{"admin.conf", "super-admin.conf"}, shared())
	opts.Version = release.MustParse("1.32.3")
	assert.Equal(t, []string{"admin.conf", "super-admin.conf", "kubelet.conf"}, shared())
	opts.KubeletLocalMode = new(true)
	assert.Len(t, shared(), 2)
	opts.Joining = true
	assert.Len(t, must(kubeconfig.ClusterFiles(opts)), 3)
	_, err := kubeconfig.ClusterFiles(opts, "admin")
	assert.ErrorIs(t, err, kubeconfig.ErrInvalid)
}

func TestAPKCS8OrUnexportableCAKeySigns(t *testing.T) {
	ca := newCA(nil)
	pkcs8 := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(ca.Signer))})
	for _, signing := range []*pki.CA{
		must(pki.ParseCA(pki.EncodeCertificates(ca.Cert), pkcs8)),
		must(keyless(ca).WithSigner(struct{ crypto.Signer }{ca.Signer})),
	} {
		s := new(store.Memory)
		ensure(t, s, signing, quick, allFiles...)
		for _, file := range s.Files() {
			assert.Equal(t, store.Private, file.Mode)
			assert.NoError(t, must(kubeconfig.Parse(file.Data)).Check(ca))
		}
		assert.Equal(t, "CN=system:node:node-1,O=system:nodes", must(load(t, s, kubeletFile).Pair()).Cert.Subject.String())
	}
}

func TestRenewalKeepsTheKeyAndTheRestOfTheFile(t *testing.T) {
	s, ca := new(store.Memory), newCA(nil)
	old := must(must(kubeconfig.Parse(handWritten("", ""))).WithCA(ca.Cert).WithPair(must(admin(ca).Pair())))
	write(t, s, adminFile.Name, must(old.Marshal()))
	assert.Contains(t, ensure(t, s, ca, inYears(2), adminFile), "admin.conf updated: the certificate expired at")
	assert.Equal(t, must(old.Key()).Public(), must(load(t, s, adminFile).Key()).Public())
	assert.Equal(t, "mine", load(t, s, adminFile).Raw().Contexts["x"].Namespace)
}

func TestRenewalBringsTheEmbeddedCAInLine(t *testing.T) {
	s, old, next := new(store.Memory), newCA(nil), newCA(nil)
	ensure(t, s, old, quick, adminFile)
	both := &pki.CA{Cert: old.Cert, Others: next.Bundle(), Signer: old.Signer}
	assert.Equal(t, "admin.conf updated: the CA differed from the cluster's", ensure(t, s, both, quick, adminFile))
	assert.Contains(t, ensure(t, s, next, quick, adminFile), "issued by another CA")
	assert.Equal(t, next.Bundle(), must(load(t, s, adminFile).CA()))
	assert.NoError(t, load(t, s, adminFile).Check(next))
}

func TestAFileSwitchedToAnotherContextLosesNoCredentials(t *testing.T) {
	ca := newCA(nil)
	for name, other := range map[string]*kubeconfig.Config{
		"another user":    must(kubeconfig.ForClient(adminFile.Server, ca, kubeconfig.User{Name: "alice"}, quick)),
		"another cluster": admin(newCA(nil)),
	} {
		raw, added := admin(ca).Raw(), other.Raw()
		own, selected := raw.CurrentContext, added.Contexts[added.CurrentContext]
		raw.Clusters["other"], raw.AuthInfos["other"] = added.Clusters[selected.Cluster], added.AuthInfos[selected.AuthInfo]
		selected.Cluster, selected.AuthInfo = "other", "other"
		raw.Contexts["other"], raw.CurrentContext = selected, "other"
		s := new(store.Memory)
		write(t, s, adminFile.Name, must(must(kubeconfig.FromRaw(raw)).Marshal()))
		assert.ErrorIs(t, refused(t, s, ca, quick, adminFile), kubeconfig.ErrOtherContext, name)

		raw.CurrentContext = own
		write(t, s, adminFile.Name, must(must(kubeconfig.FromRaw(raw)).Marshal()))
		assert.Contains(t, ensure(t, s, ca, inYears(2), adminFile), "expired", name)
		assert.Equal(t, raw.AuthInfos["other"].ClientKeyData, load(t, s, adminFile).Raw().AuthInfos["other"].ClientKeyData, name)
	}
}

func TestANewServerOrNodeNameIsFollowed(t *testing.T) {
	s, ca, file := new(store.Memory), newCA(nil), kubeletFile
	ensure(t, s, ca, quick, file)
	before := must(load(t, s, file).Certificates())
	file.Server = endpoint.MustParse("2001:db8::2")
	assert.Equal(t, "kubelet.conf updated: the server was https://192.0.2.10:6443, not https://[2001:db8::2]:6443", ensure(t, s, ca, quick, file))
	assert.Equal(t, before, must(load(t, s, file).Certificates()))
	file.User = kubeconfig.Kubelet("node-2")
	assert.Contains(t, ensure(t, s, ca, quick, file), "the common name was")
	assert.Equal(t, "system:node:node-2@kubernetes", load(t, s, file).Raw().CurrentContext)
}

func TestAKubeletThatRotatesItsCertificateIsLeftAlone(t *testing.T) {
	const current = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	root, ca := new(store.Memory), newCA(nil)
	dir, withRoot := store.Sub(root, kubeconfig.DefaultDir), quick
	withRoot.Root = root
	cfg := must(kubeconfig.ForClient(server, ca, kubeletFile.User, quick))
	write(t, dir, kubeletFile.Name, must(cfg.WithCertificatePaths(current, current).Marshal()))
	write(t, root, current, append(pki.EncodeCertificates(must(cfg.Certificates())...), must(pki.EncodeKey(must(cfg.Key())))...))
	for _, opts := range []kubeconfig.Options{quick, withRoot} {
		assert.Empty(t, ensure(t, dir, ca, opts, kubeletFile))
		assert.Empty(t, ensure(t, dir, keyless(ca), opts, kubeletFile))
		_, err := kubeconfig.Ensure(t.Context(), dir, newCA(nil), opts, kubeletFile)
		assert.ErrorIs(t, err, kubeconfig.ErrForeignCA)
	}

	moved := kubeletFile
	moved.Server = endpoint.MustParse("api.example.com")
	assert.Contains(t, ensure(t, dir, ca, withRoot, moved), "the server was")
	assert.Equal(t, current, load(t, dir, moved).CertificatePath())

	require.NoError(t, root.Remove(t.Context(), current))
	assert.Empty(t, ensure(t, dir, ca, quick, moved))
	assert.Contains(t, ensure(t, dir, ca, withRoot, moved), current, "a certificate that is known to be lost is made anew")
	assert.NoError(t, load(t, dir, moved).Check(ca))
}

func TestAnExecPluginIsKept(t *testing.T) {
	s, ca := new(store.Memory), newCA(nil)
	write(t, s, "pki/ca.crt", pki.EncodeCertificates(ca.Cert))
	write(t, s, adminFile.Name, handWritten("certificate-authority: pki/ca.crt", "exec: {command: login}"))
	assert.Empty(t, ensure(t, s, ca, quick, adminFile))
}

func TestAnEmptyFileIsMadeAgainAndAMisspeltOneIsNot(t *testing.T) {
	s, ca := new(store.Memory), newCA(nil)
	write(t, s, adminFile.Name, handWritten("", "tokn: a"))
	assert.ErrorContains(t, refused(t, s, ca, quick, allFiles...), "admin.conf")
	write(t, s, adminFile.Name, nil)
	assert.Equal(t, "admin.conf updated: the file was empty", ensure(t, s, ca, quick, adminFile))
}

func TestAnExternalCAsFilesAreCheckedAgainstItsBundleAlone(t *testing.T) {
	s, ca := new(store.Memory), newCA(newCA(newCA(nil)))
	ensure(t, s, ca, quick, allFiles...)
	assert.Empty(t, ensure(t, s, keyless(ca), quick, allFiles...))

	theirs := must(kubeconfig.ForClient(endpoint.MustParse("lb.example.com"), ca, kubeconfig.User{Name: "ops", Groups: []string{"system:masters"}}, quick))
	write(t, s, adminFile.Name, must(theirs.WithCA(ca.Others[1], ca.Others[0], ca.Cert).Marshal()))
	assert.Equal(t, "admin.conf unchanged: it points at https://lb.example.com:6443, not https://192.0.2.10:6443",
		must(kubeconfig.Ensure(t.Context(), s, keyless(ca), quick, adminFile)).String())

	write(t, s, kubeconfig.KubeletFile, must(theirs.Marshal()))
	write(t, s, kubeconfig.SuperAdminFile, must(admin(newCA(nil)).Marshal()))
	require.NoError(t, s.Remove(t.Context(), kubeconfig.SchedulerFile))
	err := refused(t, s, keyless(ca), quick, allFiles...)
	assert.ErrorIs(t, err, pki.ErrExternalCA)
	assert.ErrorIs(t, err, kubeconfig.ErrForeignCA)
	assert.ErrorContains(t, err, `kubelet.conf: the common name was "ops"`)
	assert.ErrorContains(t, err, "scheduler.conf: absent")
}

func TestCSRsCompleteTheFilesOfAnExternalCA(t *testing.T) {
	ctx, s, ca := t.Context(), new(store.Memory), newCA(nil)
	assert.Len(t, must(kubeconfig.EnsureCSRs(ctx, s, keyless(ca), quick, allFiles...)).Changed(), 10)
	assert.Empty(t, must(kubeconfig.EnsureCSRs(ctx, s, keyless(ca), quick, allFiles...)).Changed())
	assert.ErrorIs(t, refused(t, s, keyless(ca), quick, allFiles...), kubeconfig.ErrNoCertificate)
	for _, file := range allFiles {
		cfg, csr := load(t, s, file), must(pki.ParseCSR(must(s.Read(ctx, file.Name+".csr"))))
		pair := &pki.Pair{Cert: must(ca.Sign(csr, pki.Request{Usage: pki.ClientAuth})), Key: must(cfg.Key())}
		write(t, s, file.Name, must(must(cfg.WithPair(pair)).Marshal()))
	}
	assert.Empty(t, ensure(t, s, keyless(ca), quick, allFiles...))
}

func TestConcurrentCallsAllSucceed(t *testing.T) {
	s, ca := store.Dir(t.TempDir()), newCA(nil)
	var group sync.WaitGroup
	for range 6 {
		group.Go(func() {
			_, err := kubeconfig.Ensure(t.Context(), s, ca, quick, allFiles...)
			assert.NoError(t, err)
		})
	}
	group.Wait()
	assert.Empty(t, ensure(t, s, ca, quick, allFiles...))
}

func BenchmarkEnsure(b *testing.B) {
	ca := must(pki.NewCA(pki.CAOptions{}))
	run := func(s store.Store) { must(kubeconfig.Ensure(b.Context(), s, ca, kubeconfig.Options{}, allFiles...)) }
	b.Run("empty store", func(b *testing.B) {
		for b.Loop() {
			run(new(store.Memory))
		}
	})
	b.Run("nothing to do", func(b *testing.B) {
		s := new(store.Memory)
		run(s)
		for b.Loop() {
			run(s)
		}
	})
}
