package rotate_test

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/rotate"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

const (
	renewDay     = 24 * time.Hour
	renewAddress = "192.0.2.1"
	renewCurrent = kubelet.DefaultCertDir + "/" + kubelet.CurrentCertificate
)

var renewLeaves = []string{
	"apiserver", "apiserver-kubelet-client", "admin.conf", "super-admin.conf", "controller-manager.conf", "scheduler.conf",
	"front-proxy-client", "etcd-server", "etcd-peer", "etcd-healthcheck-client", "apiserver-etcd-client",
}

// renewNode is a node in a folder. Nothing runs on it: the lab shows the restarts.
type renewNode struct {
	store.Dir
	cluster.Disk
	cri.Runtime

	t       *testing.T
	ca      *pki.CA
	server  *clustertest.Cluster
	started time.Time
	// writesLeft counts down to the kill.
	writesLeft int
	kill       context.CancelFunc
}

func renewOK[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func renewAfter(d time.Duration) func() time.Time {
	return func() time.Time { return time.Now().Add(d) }
}

func newRenewWorker(t *testing.T, name string, ca *pki.CA) *renewNode {
	n := &renewNode{Dir: store.Dir(t.TempDir()), t: t, ca: ca, started: time.Now(), writesLeft: -1}
	ctx := t.Context()
	config := renewOK[*kubelet.Config](t)(kubelet.NewConfig(kubelet.ConfigOptions{}))
	renewOK[store.Changes](t)(kubelet.Ensure(ctx, n.Dir, config, kubelet.NodeOptions{Name: name}))
	n.put(pki.DefaultDir+"/ca.crt", pki.EncodeCertificates(ca.Bundle()...))
	n.ensureKubeconfigs(kubeconfig.File{Name: kubeconfig.KubeletFile, Server: endpoint.MustParse(renewAddress), User: kubeconfig.Kubelet(name)})
	renewOK[store.Change](t)(kubelet.SeedCertificate(ctx, n.Dir, ca, name, kubelet.SeedOptions{}))
	renewOK[store.Change](t)(kubelet.UseRotatingCertificate(ctx, n.Dir, ""))
	return n
}

func newRenewControlPlane(t *testing.T, ca *pki.CA) *renewNode {
	if ca == nil {
		ca = renewOK[*pki.CA](t)(pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256}))
	}
	n, ctx, address := newRenewWorker(t, "cp", ca), t.Context(), netip.MustParseAddr(renewAddress)
	certs := store.Sub(n.Dir, pki.DefaultDir)
	n.put(pki.DefaultDir+"/ca.key", renewOK[[]byte](t)(pki.EncodeKey(ca.Signer)))
	set := renewOK[pki.Set](t)(pki.ClusterSet(pki.ClusterOptions{NodeName: "cp", Address: address, KeyType: pki.ECDSAP256, APIServerNames: []string{"added.example"}}))
	renewOK[store.Changes](t)(pki.Ensure(ctx, certs, set))
	files := renewOK[[]kubeconfig.File](t)(kubeconfig.ClusterFiles(kubeconfig.ClusterOptions{NodeName: "cp", Address: address}))
	n.ensureKubeconfigs(slices.DeleteFunc(files, func(f kubeconfig.File) bool { return f.Name == kubeconfig.KubeletFile })...)
	pods, err := staticpod.Build(staticpod.Options{NodeName: "cp", Address: address}, staticpod.Components()...)
	require.NoError(t, err)
	renewOK[store.Changes](t)(staticpod.Ensure(ctx, store.Sub(n.Dir, staticpod.DefaultManifestsDir), pods...))
	return n
}

// withServing gives the node the pair that a kubelet makes, with the kubelet's own code.
func (n *renewNode) withServing() *renewNode {
	cert, key, err := certutil.GenerateSelfSignedCertKey("cp", nil, nil)
	require.NoError(n.t, err)
	n.put(kubelet.DefaultCertDir+"/kubelet.crt", cert)
	n.put(kubelet.DefaultCertDir+"/kubelet.key", key)
	return n
}

func (n *renewNode) ensureKubeconfigs(files ...kubeconfig.File) {
	renewOK[store.Changes](n.t)(kubeconfig.Ensure(n.t.Context(), store.Sub(n.Dir, kubeconfig.DefaultDir), n.ca, kubeconfig.Options{KeyType: pki.ECDSAP256}, files...))
}

func (n *renewNode) put(file string, data []byte) {
	require.NoError(n.t, n.Dir.Write(n.t.Context(), file, data, store.Private))
}

func (n *renewNode) get(file string) []byte { return renewOK[[]byte](n.t)(n.Read(n.t.Context(), file)) }

func (n *renewNode) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	if n.writesLeft == 0 {
		n.kill()
		return context.Canceled
	}
	n.writesLeft--
	return n.Dir.Write(ctx, name, data, mode)
}

func (*renewNode) Lock(context.Context, func()) (func(), error) { return func() {}, nil }

func (n *renewNode) Pods(context.Context, string) ([]cri.Pod, error) {
	return []cri.Pod{{Containers: []cri.Container{{Name: string(staticpod.APIServer), State: cri.Running, Created: n.started}}}}, nil
}

func (n *renewNode) host() cluster.Host {
	host := cluster.LocalHost()
	host.Files, host.Disk, host.Proxy = n, n, nil
	host.Run = func(context.Context, string, ...string) ([]byte, error) { return nil, errors.ErrUnsupported }
	host.Services = kubelet.Systemd{Run: host.Run}
	host.Tail = func(context.Context, string, int64) ([]byte, error) { return nil, fs.ErrNotExist }
	host.Resolve = func(context.Context, string) ([]netip.Addr, error) { return nil, errors.ErrUnsupported }
	host.ConnectRuntime = func(string, endpoint.Dialer) (cri.Runtime, error) { return n, nil }
	host.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if n.server == nil || address != renewAddress+":6443" {
			return nil, errors.ErrUnsupported
		}
		return new(net.Dialer).DialContext(ctx, network, n.server.Endpoint.String())
	}
	if n.server == nil {
		host.ConnectAPI = func(context.Context, *rest.Config) (kubernetes.Interface, error) {
			return nil, errors.New("no API server")
		}
	}
	return host
}

func (n *renewNode) list(now func() time.Time) map[string]rotate.Certificate {
	list := map[string]rotate.Certificate{}
	for _, c := range renewOK[[]rotate.Certificate](n.t)(rotate.Certificates(n.t.Context(), n.host(), rotate.RenewOptions{Now: now})) {
		list[c.Name] = c
	}
	return list
}

// renewOutcome is what a run did: the certificates that changed, and the programs that it says must restart.
type renewOutcome struct {
	renewed, restarts []string
	warnings          string
	err               error
}

func (n *renewNode) renew(opts rotate.RenewOptions) (out renewOutcome) {
	before := n.list(nil)
	opts.NoRestart = true
	result, err := rotate.Renew(n.host(), opts).Run(n.t.Context())
	out.err, out.warnings = err, strings.Join(result.Warnings, "\n")
	for name, c := range n.list(nil) {
		if c.Cert != nil && !c.Cert.Equal(before[name].Cert) {
			out.renewed = append(out.renewed, name)
		}
	}
	for _, warning := range result.Warnings {
		if _, programs, ok := strings.Cut(warning, "until they restart: "); ok {
			out.restarts = strings.Split(programs, ", ")
		}
	}
	return out
}

func (n *renewNode) assertGood(now func() time.Time) {
	n.t.Helper()
	for name, c := range n.list(now) {
		assert.NoError(n.t, c.Err, name)
	}
}

func (n *renewNode) assertLinked() {
	n.t.Helper()
	_, err := os.Readlink(n.Locate(renewCurrent))
	assert.NoError(n.t, err, "the kubelet renews only a link")
}

func TestCertificatesReportsWhatIsBroken(t *testing.T) {
	n := newRenewControlPlane(t, nil).withServing()
	list := n.list(nil)
	assert.Len(t, list, len(renewLeaves)+5)
	assert.True(t, list["kubelet.conf"].Rotating)
	assert.Equal(t, "etcd-ca", list["apiserver-etcd-client"].CA)
	n.assertGood(nil)

	n.put("/etc/kubernetes/scheduler.conf", []byte("{"))
	n.put("/etc/kubernetes/pki/etcd/peer.key", []byte("damaged"))
	for _, file := range []string{"super-admin.conf", "pki/apiserver.crt", "pki/front-proxy-ca.key"} {
		require.NoError(t, n.Remove(t.Context(), path.Join(kubeconfig.DefaultDir, file)))
	}
	list = n.list(renewAfter(400 * renewDay))
	assert.NotContains(t, list, "super-admin.conf", "only the first control plane has one")
	assert.ErrorIs(t, list["apiserver"].Err, fs.ErrNotExist)
	assert.ErrorIs(t, list["scheduler.conf"].Err, kubeconfig.ErrInvalid)
	assert.ErrorIs(t, list["etcd-peer"].Err, pki.ErrInvalid)
	assert.NotNil(t, list["etcd-peer"].Cert)
	assert.ErrorIs(t, list[rotate.KubeletServing].Err, pki.ErrExpired)
	assert.True(t, list["front-proxy-client"].External)
	assert.False(t, list["admin.conf"].External)

	out := n.renew(rotate.RenewOptions{Names: []string{"admin.conf", "etcd-peer"}})
	assert.ErrorIs(t, out.err, pki.ErrInvalid)
	assert.Empty(t, out.renewed)
	out = n.renew(rotate.RenewOptions{})
	assert.Contains(t, out.renewed, "etcd-server")
	assert.Contains(t, out.warnings, "scheduler.conf is not renewed")
}

func TestRenewRestartsOnlyWhatDoesNotReload(t *testing.T) {
	const apiServer, manager, scheduler = "kube-apiserver", "kube-controller-manager", "kube-scheduler"
	both := []string{"kubelet.conf", rotate.KubeletServing}
	for name, c := range map[string]struct {
		opts              rotate.RenewOptions
		uptime            time.Duration
		renewed, restarts []string
	}{
		"all":                 {renewed: renewLeaves, restarts: []string{manager, scheduler}},
		"all, with new keys":  {opts: rotate.RenewOptions{NewKey: true}, renewed: renewLeaves, restarts: []string{manager, scheduler}},
		"some":                {opts: rotate.RenewOptions{Names: []string{"apiserver", "etcd-peer"}}, renewed: []string{"apiserver", "etcd-peer"}},
		"the kubelet's":       {opts: rotate.RenewOptions{Names: both}, renewed: both, restarts: []string{"kubelet"}},
		"an old API server's": {opts: rotate.RenewOptions{Names: []string{"apiserver"}}, uptime: 200 * renewDay, renewed: []string{"apiserver"}, restarts: []string{apiServer}},
		"none is due":         {opts: rotate.RenewOptions{Due: true, Now: renewAfter(200 * renewDay)}},
		"due, but the kubelet has time": {
			opts: rotate.RenewOptions{Due: true, Now: renewAfter(300 * renewDay)}, uptime: -300 * renewDay,
			renewed: append(both[1:], renewLeaves...), restarts: []string{manager, scheduler, "kubelet"},
		},
		"expired": {
			opts: rotate.RenewOptions{Now: renewAfter(400 * renewDay)}, uptime: -400 * renewDay,
			renewed: append(both, renewLeaves...), restarts: []string{apiServer, manager, scheduler, "kubelet"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newRenewControlPlane(t, nil).withServing()
			n.started = n.started.Add(-c.uptime)
			out := n.renew(c.opts)
			require.NoError(t, out.err)
			assert.ElementsMatch(t, c.renewed, out.renewed)
			assert.Equal(t, c.restarts, out.restarts)
			assert.Contains(t, n.list(nil)["apiserver"].Cert.DNSNames, "added.example")
			n.assertGood(c.opts.Now)
			n.assertLinked()
		})
	}
}

func TestRenewRefusesBadOptions(t *testing.T) {
	n := newRenewControlPlane(t, nil)
	out := n.renew(rotate.RenewOptions{Names: []string{"admin.conf", "etcd/server"}})
	assert.ErrorIs(t, out.err, rotate.ErrUnknownCertificate)
	assert.ErrorContains(t, out.err, "etcd-server")
	assert.Empty(t, out.renewed)
	assert.ErrorIs(t, n.renew(rotate.RenewOptions{Validity: -time.Hour}).err, pki.ErrInvalid)
}

func TestRenewDryRun(t *testing.T) {
	n := newRenewControlPlane(t, nil)
	before := n.list(nil)
	result, err := rotate.Renew(n.host(), rotate.RenewOptions{}).DryRun().Run(t.Context())
	require.NoError(t, err)
	assert.Contains(t, result.DryRun.String(), "restart kube-scheduler")
	assert.Contains(t, result.DryRun.String(), "apiserver.crt")
	assert.Equal(t, before, n.list(nil))
	assert.Empty(t, n.renew(rotate.RenewOptions{Due: true}).restarts)
}

func TestRescueResumesAfterAKillAtEveryWrite(t *testing.T) {
	opts := rotate.RenewOptions{Due: true, NoRestart: true, Now: renewAfter(400 * renewDay)}
	for writes, killed := 0, true; killed; writes++ {
		n := newRenewControlPlane(t, nil)
		ctx, kill := context.WithCancel(t.Context())
		n.writesLeft, n.kill = writes, kill
		_, err := rotate.Renew(n.host(), opts).Run(ctx)
		kill()
		killed, n.writesLeft = err != nil, -1
		for name, c := range n.list(opts.Now) {
			require.True(t, c.Err == nil || errors.Is(c.Err, pki.ErrExpired), "after %d writes, %s: %v", writes, name, c.Err)
		}
		out := n.renew(opts)
		require.NoError(t, out.err)
		require.Len(t, out.restarts, 4, "after %d writes", writes)
		n.assertGood(opts.Now)
	}
}

func TestRenewReplacesALostKubeletCertificate(t *testing.T) {
	n := newRenewControlPlane(t, nil)
	require.NoError(t, os.RemoveAll(n.Locate(kubelet.DefaultCertDir)))
	out := n.renew(rotate.RenewOptions{Due: true})
	require.NoError(t, out.err)
	assert.Equal(t, []string{"kubelet"}, out.restarts)
	assert.Equal(t, "system:node:cp", n.list(nil)["kubelet.conf"].Cert.Subject.CommonName)
	n.assertLinked()
}

func TestAnExpiredCAIsExtendedOnlyWhenNamed(t *testing.T) {
	n, then := newRenewControlPlane(t, nil), renewAfter(4000*renewDay)
	worker := newRenewWorker(t, "worker", n.ca)
	out := n.renew(rotate.RenewOptions{Now: then})
	assert.ErrorContains(t, out.err, `"certs renew ca front-proxy-ca etcd-ca all"`)
	assert.ErrorIs(t, out.err, pki.ErrExpired)
	assert.NotContains(t, out.err.Error(), "--due")
	assert.Empty(t, out.renewed)
	out = n.renew(rotate.RenewOptions{Now: then, Names: []string{"ca", "etcd-ca", "front-proxy-ca", "all"}})
	require.NoError(t, out.err)
	assert.Len(t, out.restarts, 5)
	n.assertGood(then)
	assert.Equal(t, n.ca.Pins()[0], pki.PinOf(n.list(then)["ca"].Cert))

	opts := rotate.RenewOptions{Now: then}
	var unsigned *rotate.UnsignedError
	require.ErrorAs(t, worker.renew(opts).err, &unsigned)
	request := unsigned.Requests[0]
	_, err := rotate.SignKubeletRequest(t.Context(), n.host(), "cp", worker.get(request.File), opts)
	assert.ErrorContains(t, err, `is for "system:node:worker"`)
	worker.put(request.Answer, renewOK[[]byte](t)(rotate.SignKubeletRequest(t.Context(), n.host(), "worker", worker.get(request.File), opts)))
	out = worker.renew(opts)
	require.NoError(t, out.err)
	assert.ElementsMatch(t, []string{"ca", "kubelet.conf"}, out.renewed)
	assert.Equal(t, []string{"kubelet"}, out.restarts)
	assert.NoFileExists(t, worker.Locate(request.Answer))
	worker.assertGood(then)
	worker.assertLinked()
	trusted := renewOK[[]*x509.Certificate](t)(renewOK[*kubeconfig.Config](t)(kubeconfig.Load(t.Context(), worker, kubelet.KubeconfigPath)).CA())
	assert.True(t, trusted[0].Equal(n.list(then)["ca"].Cert))
}

type renewHiddenKey struct{ crypto.Signer }

func TestRenewWithAnExternalCA(t *testing.T) {
	n := newRenewControlPlane(t, nil)
	require.NoError(t, n.Remove(t.Context(), pki.DefaultDir+"/ca.key"))
	requests := func(out renewOutcome) []rotate.SigningRequest {
		var unsigned *rotate.UnsignedError
		require.ErrorAs(t, out.err, &unsigned)
		return unsigned.Requests
	}
	answer := func(r rotate.SigningRequest, ca *pki.CA, req pki.Request) {
		if req.Usage == 0 {
			req.Usage = pki.ServerAuth | pki.ClientAuth
		}
		csr := renewOK[*x509.CertificateRequest](t)(pki.ParseCSR(n.get(r.File)))
		n.put(r.Answer, pki.EncodeCertificates(renewOK[*x509.Certificate](t)(ca.Sign(csr, req)), ca.Cert))
	}

	out := n.renew(rotate.RenewOptions{})
	assert.ElementsMatch(t, renewLeaves[6:], out.renewed, "the other two CAs are at hand")
	asked := requests(out)
	require.Len(t, asked, 6)
	assert.ErrorContains(t, out.err, "/etc/kubernetes/pki/apiserver.csr: by ca, for server authentication")

	stranger := renewOK[*pki.CA](t)(pki.NewCA(pki.CAOptions{KeyType: pki.ECDSAP256}))
	for _, bad := range []struct {
		ca   *pki.CA
		req  pki.Request
		want string
	}{
		{stranger, pki.Request{}, "another CA"},
		{n.ca, pki.Request{Usage: pki.ClientAuth}, "not good for server"},
		{n.ca, pki.Request{CommonName: "kube-apiserver"}, "added.example"},
	} {
		answer(asked[0], bad.ca, bad.req)
		out = n.renew(rotate.RenewOptions{Names: []string{"apiserver"}})
		assert.ErrorContains(t, out.err, bad.want)
		assert.Empty(t, out.renewed)
	}

	for i, request := range asked {
		answer(request, n.ca, pki.Request{})
		out = n.renew(rotate.RenewOptions{})
		assert.Contains(t, out.renewed, request.Certificate.Name)
		if i < len(asked)-1 {
			assert.Len(t, requests(out), len(asked)-1-i)
		}
	}
	require.NoError(t, out.err)
	assert.NoFileExists(t, n.Locate(asked[0].File))
	n.assertGood(nil)

	hidden := renewOK[*pki.CA](t)(n.ca.WithSigner(renewHiddenKey{n.ca.Signer}))
	out = n.renew(rotate.RenewOptions{CAs: map[string]*pki.CA{pki.ClusterCA: hidden}})
	require.NoError(t, out.err)
	assert.ElementsMatch(t, renewLeaves, out.renewed)

	result, err := cluster.NewPlan("own", n.host(), cluster.Step{Name: "renew", Run: func(ctx context.Context, node *cluster.Node) error {
		_, err := rotate.RenewNode(ctx, node, rotate.RenewOptions{Now: renewAfter(300 * renewDay)})
		return err
	}}).Run(t.Context())
	require.NoError(t, err)
	assert.Contains(t, strings.Join(result.Warnings, "\n"), "admin.conf is not renewed")
	assert.NoFileExists(t, n.Locate(asked[0].File))
}

func TestRenewOnARealServer(t *testing.T) {
	c := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.ControllerManager}, APIServerNames: []string{renewAddress}})
	ctx := t.Context()
	cp, worker := newRenewControlPlane(t, c.CA), newRenewWorker(t, "worker", c.CA)
	cp.server, worker.server = c, c
	require.NoError(t, cp.Remove(ctx, "/etc/kubernetes/admin.conf"))
	cp.ensureKubeconfigs(kubeconfig.File{Name: kubeconfig.AdminFile, Server: c.Endpoint, User: kubeconfig.SuperAdmin})
	renewOK[store.Changes](t)(kubeadmconfig.Upload(ctx, c.Client, &kubeadmconfig.ClusterConfiguration{
		KubernetesVersion: clustertest.DefaultVersion, CertificateValidityPeriod: 90 * renewDay, CACertificateValidityPeriod: 5000 * renewDay,
	}))
	renewOK[store.Changes](t)(discovery.Publish(ctx, c.Client, endpoint.MustParse("elsewhere.example"), c.CA.Bundle()))
	renewOK[store.Changes](t)(upsert.Objects(ctx, c.Client, token.RBAC()...))
	invite := renewOK[discovery.Invitation](t)(discovery.Invite(ctx, c.Client, token.Options{}))

	t.Run("the cluster's validity holds", func(t *testing.T) {
		require.NoError(t, cp.renew(rotate.RenewOptions{}).err)
		assert.WithinDuration(t, time.Now().Add(90*renewDay), cp.list(nil)["etcd-peer"].Cert.NotAfter, time.Hour)
		assert.Empty(t, cp.renew(rotate.RenewOptions{Due: true}).renewed)
	})
	t.Run("it is not taken for a year while the cluster cannot be asked", func(t *testing.T) {
		cp.server = nil
		defer func() { cp.server = c }()
		assert.Empty(t, cp.renew(rotate.RenewOptions{Due: true}).renewed)
	})
	t.Run("a worker asks as itself", func(t *testing.T) {
		assert.Empty(t, worker.renew(rotate.RenewOptions{}).renewed)
		out := worker.renew(rotate.RenewOptions{Names: []string{"kubelet.conf"}})
		require.NoError(t, out.err)
		assert.Equal(t, []string{"kubelet.conf"}, out.renewed)
	})
	t.Run("an expired worker asks with a token", func(t *testing.T) {
		renewOK[store.Change](t)(kubeconfig.Renew(ctx, worker.Dir, c.CA, kubelet.KubeconfigPath, pki.RenewOptions{Force: true, Validity: time.Second, Now: renewAfter(-time.Minute)}))
		require.ErrorIs(t, worker.renew(rotate.RenewOptions{}).err, pki.ErrExternalCA)
		opts := rotate.RenewOptions{Token: invite.Token}
		renewOK[*cluster.Result](t)(rotate.Renew(worker.host(), opts).DryRun().Run(ctx))
		require.ErrorIs(t, worker.list(nil)["kubelet.conf"].Err, pki.ErrExpired)
		require.NoError(t, worker.renew(opts).err)
		worker.assertGood(nil)
		worker.assertLinked()
		assert.NoFileExists(t, worker.Locate("/etc/kubernetes/kubelet.conf.csr"))
		assert.NoFileExists(t, worker.Locate(kubelet.BootstrapKubeconfigPath))
	})
	t.Run("an extended CA reaches a worker through cluster-info", func(t *testing.T) {
		opts := rotate.RenewOptions{Names: []string{"ca"}, Validity: 30 * renewDay}
		renewOK[*cluster.Result](t)(rotate.Renew(cp.host(), opts).Skip("restart").Run(ctx))
		out := worker.renew(opts)
		require.NoError(t, out.err)
		assert.Equal(t, []string{"ca"}, out.renewed)
		assert.WithinDuration(t, time.Now().Add(5000*renewDay), worker.list(nil)["ca"].Cert.NotAfter, time.Hour)
		assert.Empty(t, worker.renew(opts).renewed)
	})
}

func TestRenewOptionsPrintNoSecret(t *testing.T) {
	n := newRenewControlPlane(t, nil)
	secret := token.MustParse("abcdef.0123456789abcdef")
	opts := rotate.RenewOptions{Token: secret, CAs: map[string]*pki.CA{pki.ClusterCA: n.ca}}
	printed := fmt.Sprintf("%v %+[1]v %#[1]v %#v", opts, n.list(nil))
	assert.NotContains(t, printed, "0123456789abcdef")
	assert.NotContains(t, printed, "PrivateKey")
}
