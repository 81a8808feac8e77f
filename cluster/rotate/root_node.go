package rotate

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/rotation"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/wait"
)

// reloadTimeout allows for an API server that misses the event, and rereads its files once a minute.
const reloadTimeout = 2 * time.Minute

const signerFlag = "cluster-signing-cert-file"

// readManifest returns nil for a component that the node does not run.
func readManifest(ctx context.Context, n *cluster.Node, component staticpod.Component) (*corev1.Pod, error) {
	pod, err := staticpod.Read(ctx, n.Manifests(), component)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return pod, err
}

// resume makes the running programs match the node's files, and those the journal.
func (r rotator) resume(ctx context.Context, n *cluster.Node) error {
	if err := replay(ctx, n); err != nil {
		return err
	}
	if r.root == rotation.ClusterCA {
		if err := alignSigner(ctx, n); err != nil {
			return err
		}
	}
	return restart.Settle(ctx, n)
}

// alignSigner gives the controller manager's signer a file of its own for as
// long as ca.crt holds several certificates, which it refuses.
func alignSigner(ctx context.Context, n *cluster.Node) error {
	pod, err := readManifest(ctx, n, staticpod.ControllerManager)
	if pod == nil {
		return err
	}
	dir, bundle := n.Config.CertificatesDir(), pki.CertFile(pki.ClusterCA)
	given, _ := staticpod.ArgsOf(pod).Get(signerFlag)
	if file := staticpod.PathOnNode(pod, given); file != path.Join(dir, bundle) && file != path.Join(dir, pki.SignerCertFile) {
		return nil
	}
	ca, err := pki.LoadCA(ctx, n.PKI(), pki.ClusterCA)
	if err != nil {
		return err
	}
	want := bundle
	if len(ca.Others) > 0 {
		want = pki.SignerCertFile
		change, err := store.Put(ctx, n.Host.Files, path.Join(dir, want), pki.EncodeCertificates(ca.Cert), store.Public)
		if n.Report(change); err != nil {
			return err
		}
	}
	if path.Base(given) != want {
		trial := store.NewOverlay(n.Manifests())
		if _, err := staticpod.SetFlags(ctx, trial, staticpod.ControllerManager, staticpod.Arg{Name: signerFlag, Value: path.Join(path.Dir(given), want)}); err != nil {
			return err
		}
		if pod, err = staticpod.Read(ctx, trial, staticpod.ControllerManager); err != nil {
			return err
		}
		if err := restart.Replace(ctx, n, pod); err != nil {
			return err
		}
	}
	if want != bundle {
		return nil
	}
	change, err := store.Delete(ctx, n.Host.Files, path.Join(dir, pki.SignerCertFile))
	n.Report(change)
	return err
}

// onNode does this node's part of the stage, whatever it has acknowledged before.
func (r rotator) onNode(ctx context.Context, v *visit) error {
	s := v.state
	if !v.Config.IsControlPlane() && !s.InvolvesWorkers() {
		return nil
	}
	if v.Config.IsControlPlane() && !s.Abandoned {
		if err := checkLayout(ctx, v.Node, r.root); err != nil {
			return err
		}
	}
	d, err := v.draft(ctx, r.keyFor(s))
	if err != nil {
		return err
	}
	// All else is worth doing while a request waits for approval.
	unserved := d.servingCertificate(ctx)
	if err := errors.Join(r.apply(ctx, d), unserved); err != nil {
		return err
	}
	if err := v.awaitReload(ctx); err != nil {
		return err
	}
	v.callKubelet(ctx)
	if s.Dropped() {
		if err := forgetKeys(ctx, v.Node, s); err != nil {
			return err
		}
	}
	hosts, err := v.serverHosts(ctx)
	if err != nil {
		return err
	}
	change, err := rotation.Acknowledge(ctx, v.client, s, v.name(), hosts...)
	v.Report(change)
	return err
}

func (r rotator) apply(ctx context.Context, d *draft) error {
	edits, err := d.files.Edits(ctx)
	if err != nil || len(edits)+len(d.restarts) == 0 {
		return err
	}
	if slices.Contains(d.restarts, staticpod.APIServer) {
		if err := d.takeTurn(ctx); err != nil {
			return err
		}
	}
	d.Progress("changing this node for the stage %s", d.state.Stage)
	if err := commit(ctx, d.Node, edits, d.restarts); err != nil {
		return err
	}
	d.Reconnect()
	if err := r.resume(ctx, d.Node); err != nil {
		return err
	}
	return d.connect(ctx)
}

func (v *visit) takeTurn(ctx context.Context) error {
	census, err := rotation.TakeCensus(ctx, v.client)
	if err != nil {
		return err
	}
	latest, change, err := rotation.Edit(ctx, v.client, v.state, func(s *rotation.State) error {
		s.TakeTurn(v.name(), census)
		return nil
	})
	if v.Report(change); err != nil || latest.Restarting == v.name() {
		return err
	}
	return &cluster.WaitingError{Nodes: []string{latest.Restarting}, Reason: "to finish restarting its servers"}
}

// serverHosts returns where a control plane's servers are, and nothing for a worker.
func (v *visit) serverHosts(ctx context.Context) ([]endpoint.Host, error) {
	if !v.Config.IsControlPlane() {
		return nil, nil
	}
	hosts := []endpoint.Host{v.Config.LocalEndpoint().Host()}
	pod, err := readManifest(ctx, v.Node, staticpod.Etcd)
	if peer, _ := endpoint.Parse(cluster.EtcdMemberOf(pod).PeerURL); !peer.IsZero() && peer.Host() != hosts[0] {
		hosts = append(hosts, peer.Host())
	}
	return hosts, err
}

// catchUp is for a node that joined as the last stage ended, and still trusts both roots.
func (r rotator) catchUp(ctx context.Context, v *visit) error {
	have, err := readBundle(ctx, v.PKI(), r.root, r.root.BundleFile())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !have.Has(v.state.Old) || !have.Has(v.state.New) {
		return forgetKeys(ctx, v.Node, v.state)
	}
	if err := r.onNode(ctx, v); err != nil || !v.Config.IsControlPlane() {
		return err
	}
	changes, err := rotation.AlignAuthentication(ctx, v.client, v.state)
	v.Report(changes...)
	return err
}

// awaitReload waits until the API server has taken up the files that it follows.
func (v *visit) awaitReload(ctx context.Context) error {
	root := v.state.Root
	if !v.Config.IsControlPlane() || root != rotation.ClusterCA && root != rotation.FrontProxyCA {
		return nil
	}
	var trusted [2][]*x509.Certificate
	for i, name := range []string{pki.ClusterCA, pki.FrontProxyCA} {
		trusted[i], _ = pki.LoadCertificates(ctx, v.PKI(), name) // the root's own has been read
	}
	serving, _ := pki.LoadCertificates(ctx, v.PKI(), pki.APIServer)
	// A handshake lists the name of each CA that clients may come from, and both roots have the same.
	names := [][]byte{v.state.Old.Certificate().RawSubject, v.state.New.Certificate().RawSubject}
	isRoot := func(name []byte) bool {
		return slices.ContainsFunc(names, func(own []byte) bool { return bytes.Equal(own, name) })
	}
	want := map[string]bool{}
	for _, ca := range slices.Concat(trusted[:]...) {
		if isRoot(ca.RawSubject) {
			want[string(ca.Raw)] = true
		}
	}
	return v.Wait(ctx, reloadTimeout, func(ctx context.Context) error {
		return wait.For(ctx, func(ctx context.Context) error {
			served, accepted, err := v.handshake(ctx, pki.PoolOf(trusted[0]...))
			switch accepted = slices.DeleteFunc(accepted, func(name []byte) bool { return !isRoot(name) }); {
			case err != nil:
				return err
			case len(accepted) != len(want):
				return fmt.Errorf("the API server has not read %s again", root.BundleFile())
			case root == rotation.ClusterCA && len(serving) > 0 && !served.Equal(serving[0]):
				return fmt.Errorf("the API server has not read %s again", pki.CertFile(pki.APIServer))
			}
			return nil
		})
	})
}

// handshake returns the local API server's certificate, and the names of the CAs that it asks clients for.
func (v *visit) handshake(ctx context.Context, cas *x509.CertPool) (served *x509.Certificate, accepted [][]byte, _ error) {
	raw, err := v.Host.Dial.DialContext(ctx, "tcp", v.Config.LocalEndpoint().String())
	if err != nil {
		return nil, nil, err
	}
	conn := tls.Client(raw, &tls.Config{
		RootCAs: cas, ServerName: v.Config.LocalEndpoint().Host().String(),
		GetClientCertificate: func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			accepted = request.AcceptableCAs
			return &tls.Certificate{}, nil
		},
	})
	defer conn.Close()
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, nil, err
	}
	return conn.ConnectionState().PeerCertificates[0], accepted, nil
}
