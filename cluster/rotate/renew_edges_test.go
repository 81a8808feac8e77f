package rotate_test

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/rotate"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/rotation"
)

func newRenewCA(opts pki.CAOptions) *pki.CA {
	opts.KeyType = pki.ECDSAP256
	return must(pki.NewCA(opts))
}

func (n *renewNode) putJournal(field string, value any) {
	n.put(kubeconfig.DefaultDir+"/"+rootJournal, must(json.Marshal(map[string]any{"format": 1, field: value})))
}

// enterSign leaves the files as the stage sign of a rotation does, and returns the new CA.
func (n *renewNode) enterSign() *pki.CA {
	next := newRenewCA(pki.CAOptions{})
	key := must(pki.EncodeKey(next.Signer))
	n.putJournal("keys", [][]byte{must(pki.EncodeKey(n.ca.Signer)), key})
	n.put(pki.DefaultDir+"/ca.crt", pki.EncodeCertificates(next.Cert, n.ca.Cert))
	n.put(pki.DefaultDir+"/ca.key", key)
	return next
}

func TestRenewalCertifiesNoOldKeyUnderARotationsNewCA(t *testing.T) {
	n := newRenewControlPlane(t, nil)
	next, before := n.enterSign(), n.list(nil)
	out := n.renew(rotate.RenewOptions{Due: true})
	require.NoError(t, out.err)
	assert.Empty(t, out.renewed, "that is for the stage reissue")

	require.NoError(t, n.renew(rotate.RenewOptions{Names: []string{rotate.All, "kubelet.conf"}}).err)
	for name, c := range n.list(nil) {
		assert.Equal(t, c.CA != "ca", pki.PinOf(c.Cert) == pki.PinOf(before[name].Cert), name)
		if c.CA == "ca" {
			assert.NoError(t, c.Cert.CheckSignatureFrom(next.Cert), name)
		}
	}
	n.assertGood(nil)
	n.assertLinked()
}

func TestRenewalAfterAKilledRotation(t *testing.T) {
	n := newRenewControlPlane(t, nil)
	require.NotEmpty(t, n.renew(rotate.RenewOptions{}).restarts)
	n.enterSign()
	result, err := rotate.Renew(n.host(), rotate.RenewOptions{Due: true}).DryRun().Run(t.Context())
	require.NoError(t, err)
	assert.Contains(t, result.DryRun.String(), "--cluster-signing-cert-file=/etc/kubernetes/pki/"+pki.SignerCertFile, "it would not start with a bundle")

	n.putJournal("writes", []map[string]any{{"file": pki.DefaultDir + "/ca.crt"}})
	out := n.renew(rotate.RenewOptions{})
	assert.ErrorIs(t, out.err, rotation.ErrUnderWay)
	assert.Empty(t, out.renewed)
	_, err = rotate.Renew(n.host(), rotate.RenewOptions{}).Only("restart").DryRun().Run(t.Context())
	assert.ErrorIs(t, err, rotation.ErrUnderWay)
}

func TestAnExternalCAsAnswers(t *testing.T) {
	const stem = pki.DefaultDir + "/apiserver"
	n := newRenewControlPlane(t, nil)
	require.NoError(t, n.Remove(t.Context(), pki.DefaultDir+"/ca.key"))
	opts := rotate.RenewOptions{Names: []string{"apiserver"}}
	require.ErrorIs(t, n.renew(opts).err, pki.ErrExternalCA)
	signed := must(n.ca.Sign(must(pki.ParseCSR(n.get(stem+".csr"))), pki.Request{Usage: pki.ServerAuth, Validity: 90 * renewDay}))
	answer := pki.EncodeCertificates(n.ca.Cert, signed)
	n.put(stem+".signed", answer)
	require.NoError(t, n.renew(opts).err, "the root may come first")
	require.True(t, signed.Equal(n.list(nil)["apiserver"].Cert))

	opts.Due = true
	assert.NoError(t, n.renew(opts).err, "a short life is not due from the start")

	for _, days := range []time.Duration{70, 100} {
		n.put(stem+".signed", answer)
		opts.Now = renewAfter(days * renewDay)
		assert.ErrorAs(t, n.renew(opts).err, new(*rotate.UnsignedError), "the last answer is none to the next request")
	}
}

func TestALaterCertificateForACAMustBeAbleToTakeItsPlace(t *testing.T) {
	n := newRenewControlPlane(t, nil)
	require.NoError(t, n.Remove(t.Context(), pki.DefaultDir+"/ca.key"))
	offer := func(opts pki.CAOptions) renewOutcome {
		opts.Validity = 5000 * renewDay
		n.put(pki.DefaultDir+"/ca.signed", pki.EncodeCertificates(newRenewCA(opts).Cert))
		return n.renew(rotate.RenewOptions{Due: true})
	}
	for _, opts := range []pki.CAOptions{{}, {Name: "another", Signer: n.ca.Signer}, {Signer: n.ca.Signer, Now: renewAfter(renewDay)}} {
		out := offer(opts)
		assert.ErrorContains(t, out.err, "ca.signed is refused")
		assert.Empty(t, out.renewed)
	}
	out := offer(pki.CAOptions{Signer: n.ca.Signer})
	require.NoError(t, out.err)
	assert.Equal(t, []string{"ca"}, out.renewed)
	assert.NoFileExists(t, n.Locate(pki.DefaultDir+"/ca.signed"))
}

func TestTheKubeletsCAInAnotherFolder(t *testing.T) {
	const usual, other = pki.DefaultDir + "/ca.crt", "/srv/pki/ca.crt"
	cp := newRenewControlPlane(t, nil)
	worker, stranger := newRenewWorker(t, "worker", cp.ca), newRenewCA(pki.CAOptions{Name: "stranger"})
	for _, n := range []*renewNode{cp, worker} {
		n.put(kubelet.ConfigPath, bytes.ReplaceAll(n.get(kubelet.ConfigPath), []byte(usual), []byte(other)))
		n.put(other, pki.EncodeCertificates(cp.ca.Cert, stranger.Cert))
	}
	require.NoError(t, worker.Remove(t.Context(), usual))

	opts := rotate.RenewOptions{Names: []string{"ca", rotate.All}, Now: renewAfter(400 * renewDay)}
	require.NoError(t, cp.renew(opts).err)
	opts.Names = nil
	var unsigned *rotate.UnsignedError
	require.ErrorAs(t, worker.renew(opts).err, &unsigned)
	request := unsigned.Requests[0]
	worker.put(request.Answer, must(rotate.SignKubeletRequest(t.Context(), cp.host(), "worker", worker.get(request.File), opts)))
	require.NoError(t, worker.renew(opts).err)
	worker.assertGood(opts.Now)

	want := []*x509.Certificate{cp.list(nil)["ca"].Cert, stranger.Cert}
	for _, n := range []*renewNode{cp, worker} {
		assert.True(t, slices.EqualFunc(want, must(pki.ParseCertificates(n.get(other))), (*x509.Certificate).Equal))
	}
}

func TestAServingCertificateThatTheKubeletNoLongerUsesHidesNone(t *testing.T) {
	n := newRenewControlPlane(t, nil).withServing()
	n.put(kubelet.DefaultCertDir+"/"+kubelet.CurrentServingCertificate, n.get(pki.DefaultDir+"/apiserver.crt"))
	assert.Equal(t, kubelet.DefaultCertDir+"/kubelet.crt", n.list(nil)[rotate.KubeletServing].File)
	n.put(kubelet.ConfigPath, append(n.get(kubelet.ConfigPath), "serverTLSBootstrap: true\n"...))
	assert.True(t, n.list(nil)[rotate.KubeletServing].Rotating)
}

func TestRenewNodePassesOverWhatTheNodeLacks(t *testing.T) {
	n := newRenewControlPlane(t, nil)
	n.put("/etc/kubernetes/admin.conf", []byte(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: "https://192.0.2.1:6443"}}], users: [{name: u, user: {token: t}}]}`))
	for _, file := range []string{"super-admin.conf", "scheduler.conf"} {
		require.NoError(t, n.Remove(t.Context(), kubeconfig.DefaultDir+"/"+file))
	}
	renew := func(names ...string) (*cluster.Result, error) {
		return cluster.NewPlan("own", n.host(), cluster.Step{Name: "renew", Run: func(ctx context.Context, node *cluster.Node) error {
			_, err := rotate.RenewNode(ctx, node, rotate.RenewOptions{Names: names})
			return err
		}}).Run(t.Context())
	}
	result, err := renew("admin.conf", "super-admin.conf", "scheduler.conf", "apiserver")
	require.NoError(t, err)
	assert.Len(t, result.Changes.Changed(), 1)
	assert.Contains(t, strings.Join(result.Warnings, "\n"), "scheduler.conf is not renewed")
	_, err = renew("etcd/server")
	assert.ErrorIs(t, err, rotate.ErrUnknownCertificate)
	assert.ErrorIs(t, n.renew(rotate.RenewOptions{Names: []string{"super-admin.conf"}}).err, rotate.ErrUnknownCertificate)
}
