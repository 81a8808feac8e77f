package rotate

import (
	"bytes"
	"context"
	"crypto"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/rotation"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

func (r rotator) begin(ctx context.Context, v *visit) (err error) {
	hasKey := !r.CertificateKey.IsZero()
	otherKey := hasKey && !v.state.BeganWith(r.CertificateKey)
	switch {
	case otherKey && v.state.UnderWay():
		return fmt.Errorf("%w, and %w: %s", rotation.ErrUnderWay, rotation.ErrWrongKey, v.state)
	case r.Abandon:
		err = r.abandon(ctx, v)
	case v.state.IsZero() || otherKey || r.Again && !hasKey && !v.state.UnderWay() && v.Config.IsControlPlane():
		err = r.start(ctx, v)
	}
	if err != nil || !v.state.UnderWay() {
		return err
	}
	v.Progress("%s", v.state)
	if r.root == rotation.ClusterCA && !v.state.Dropped() {
		v.Progress("until the end, join with both pins: --discovery-token-ca-cert-hash %s (old) --discovery-token-ca-cert-hash %s (new)", v.state.Old, v.state.New)
	}
	if !v.Config.IsControlPlane() {
		return nil
	}
	changes, err := rotation.Publish(ctx, v.client, v.state)
	v.Report(changes...)
	return err
}

func (r rotator) abandon(ctx context.Context, v *visit) error {
	// A trial on a copy refuses the same on every node.
	if trial := v.state; v.state.Abandoned {
		return nil
	} else if err := trial.Abandon(); err != nil {
		return err
	}
	if !v.Config.IsControlPlane() {
		return &cluster.WaitingError{Reason: "to abandon the rotation"}
	}
	return v.edit(ctx, (*rotation.State).Abandon)
}

func (v *visit) edit(ctx context.Context, edit func(*rotation.State) error) error {
	latest, change, err := rotation.Edit(ctx, v.client, v.state, edit)
	v.state = latest
	v.Report(change)
	return err
}

func (r rotator) start(ctx context.Context, v *visit) error {
	states, err := rotation.List(ctx, v.client)
	if err == nil {
		err = rotation.CheckIdle(states...)
	}
	if err != nil {
		return err
	}
	if !v.Config.IsControlPlane() {
		return r.waitingToBegin()
	}
	if err := checkLayout(ctx, v.Node, r.root); err != nil {
		return err
	}
	if err := v.warnOfSkew(ctx); err != nil {
		return err
	}
	var keys rotation.Keys
	var old, next rotation.Anchor
	if old, keys.Old, err = presentRoot(ctx, v.Node, r.root); err != nil {
		return err
	}
	stored, err := v.storedConfig(ctx)
	if err != nil {
		return err
	}
	if next, keys.New, err = rotation.Successor(old, stored.CACertificateValidityPeriod); err != nil {
		return err
	}
	key, err := r.beginningKey(ctx, v)
	if err != nil {
		return err
	}
	state, err := rotation.Begin(r.root, old, next, key)
	if err != nil {
		return err
	}
	if err := keepKeys(ctx, v.Node, keys.Old, keys.New); err != nil {
		return err
	}
	changes, err := rotation.Start(ctx, v.client, state, keys, key)
	if v.Report(changes...); errors.Is(err, rotation.ErrUnderWay) {
		// Another control plane may have been given the same key at the same moment.
		if first, _ := rotation.Read(ctx, v.client, r.root); first.BeganWith(key) {
			state, err = first, nil
		}
	}
	v.state = state
	return err
}

// warnOfSkew refuses nothing: a leaked key may not wait, and a mirror pod is no evidence.
func (v *visit) warnOfSkew(ctx context.Context) error {
	census, err := rotation.TakeCensus(ctx, v.client)
	var images []string
	for _, node := range census.Nodes {
		if !node.ControlPlane {
			continue
		}
		pod, err := v.client.CoreV1().Pods(metav1.NamespaceSystem).Get(ctx, string(staticpod.APIServer)+"-"+node.Name, metav1.GetOptions{})
		if err == nil && !slices.Contains(images, pod.Spec.Containers[0].Image) {
			images = append(images, pod.Spec.Containers[0].Image)
		}
	}
	if len(images) > 1 {
		v.Warn("an upgrade seems to be unfinished, as the API servers run %s; it cannot go on until this rotation has ended or is abandoned", strings.Join(images, " and "))
	}
	return err
}

func (r rotator) beginningKey(ctx context.Context, v *visit) (certshare.Key, error) {
	if !r.CertificateKey.IsZero() {
		if _, err := certshare.Download(ctx, v.client, new(store.Memory), r.CertificateKey, certshare.Options{}); err == nil {
			v.Warn("this certificate key is not fresh: it opens the shared certificates, so whoever joined with it may get the new root")
		}
		return r.CertificateKey, nil
	}
	if r.OnNewKey == nil {
		return certshare.Key{}, fmt.Errorf("%w: give it a fresh one", ErrNeedsKey)
	}
	key := certshare.GenerateKey()
	*r.made = key
	return key, v.Do(ctx, "make a certificate key", func(context.Context) error { return r.OnNewKey(key) })
}

// storedConfig returns the cluster's configuration, or the default if it keeps none.
func (v *visit) storedConfig(ctx context.Context) (*kubeadmconfig.ClusterConfiguration, error) {
	stored, err := kubeadmconfig.Download(ctx, v.client)
	if errors.Is(err, kubeadmconfig.ErrNotUploaded) {
		return &kubeadmconfig.ClusterConfiguration{}, nil
	}
	return stored, err
}

// presentRoot returns what a control plane signs with.
func presentRoot(ctx context.Context, n *cluster.Node, root rotation.Root) (rotation.Anchor, crypto.Signer, error) {
	key, err := pki.LoadKey(ctx, n.PKI(), root.Name())
	if err != nil {
		return rotation.Anchor{}, nil, err
	}
	if root == rotation.ServiceAccount {
		anchor, err := rotation.KeyAnchor(key.Public())
		return anchor, key, err
	}
	ca, err := pki.LoadCA(ctx, n.PKI(), root.Name())
	if err != nil {
		return rotation.Anchor{}, nil, err
	}
	if !bytes.Equal(ca.Cert.RawIssuer, ca.Cert.RawSubject) {
		return rotation.Anchor{}, nil, fmt.Errorf("%w %s: it is an intermediate, whose successor must come from %q (%w)", ErrCannotRotate, root, ca.Cert.Issuer.CommonName, pki.ErrExternalCA)
	}
	return rotation.AnchorOf(ca.Cert), key, nil
}

// rootFlags gives, for each component, the flags that must name a root's files.
func rootFlags(root rotation.Root) map[staticpod.Component]map[string]string {
	type flags = map[string]string
	bundle, key := root.BundleFile(), pki.KeyFile(root.Name())
	return map[rotation.Root]map[staticpod.Component]flags{
		rotation.ClusterCA: {
			staticpod.APIServer:         {"client-ca-file": bundle, "tls-cert-file": pki.CertFile(pki.APIServer), "kubelet-client-certificate": pki.CertFile(pki.APIServerKubeletClient)},
			staticpod.ControllerManager: {"root-ca-file": bundle, "cluster-signing-key-file": key, signerFlag: bundle},
		},
		rotation.EtcdCA: {
			staticpod.APIServer: {"etcd-cafile": bundle, "etcd-certfile": pki.CertFile(pki.APIServerEtcdClient)},
			staticpod.Etcd:      {"trusted-ca-file": bundle, "peer-trusted-ca-file": bundle, "cert-file": pki.CertFile(pki.EtcdServer), "peer-cert-file": pki.CertFile(pki.EtcdPeer)},
		},
		rotation.FrontProxyCA: {
			staticpod.APIServer: {"requestheader-client-ca-file": bundle, "proxy-client-cert-file": pki.CertFile(pki.FrontProxyClient)},
		},
		rotation.ServiceAccount: {
			staticpod.APIServer:         {"service-account-key-file": bundle, "service-account-signing-key-file": key},
			staticpod.ControllerManager: {"service-account-private-key-file": key},
		},
	}[root]
}

// checkLayout refuses a control plane whose programs would not see the change.
func checkLayout(ctx context.Context, n *cluster.Node, root rotation.Root) error {
	dir := n.Config.CertificatesDir()
	if pod, err := readManifest(ctx, n, staticpod.Etcd); err != nil {
		return err
	} else if pod == nil && root == rotation.EtcdCA {
		return fmt.Errorf("%w %s: etcd is external, and its CA is for those who run it to replace", ErrCannotRotate, root)
	}
	if _, err := n.PKI().Read(ctx, pki.KeyFile(root.Name())); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w %s: %s is absent, so its holder must issue the successor (%w)", ErrCannotRotate, root, path.Join(dir, pki.KeyFile(root.Name())), pki.ErrExternalCA)
	}
	var problems []error
	for _, component := range staticpod.Components() {
		pod, err := readManifest(ctx, n, component)
		if err != nil {
			return err
		}
		flags := rootFlags(root)[component]
		for _, flag := range slices.Sorted(maps.Keys(flags)) {
			want := path.Join(dir, flags[flag])
			namesIt := func(value string) bool {
				given := staticpod.PathOnNode(pod, value)
				return given == want || flag == signerFlag && given == path.Join(dir, pki.SignerCertFile)
			}
			if pod != nil && !slices.ContainsFunc(staticpod.ArgsOf(pod).All(flag), namesIt) {
				problems = append(problems, fmt.Errorf("%w %s: --%s of %s does not name %s", ErrCannotRotate, root, flag, component, want))
			}
		}
	}
	return errors.Join(problems...)
}
