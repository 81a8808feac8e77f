package cluster

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

// AdminBinding names the ClusterRoleBinding that gives admin.conf its rights.
const AdminBinding = pki.ClusterAdminsGroup

// JoinObjects returns every object that a cluster needs for nodes to join it,
// by [Join] or by kubeadm: its configuration and the kubelets', cluster-info
// signed for the tokens, the tokens' Secrets, and all their RBAC. It needs no
// node and no client; apply the objects with [upsert.Objects].
//
// cfg must give the Kubernetes version and the controlPlaneEndpoint, or an
// advertise address. Tokens that it leaves open are left out; use
// [discovery.Invite] to mint them later.
func JoinObjects(cfg *kubeadmconfig.Config, ca []*x509.Certificate) ([]upsert.Object, error) {
	cfg, err := cmp.Or(cfg, &kubeadmconfig.Config{}).ForInit()
	if err != nil {
		return nil, err
	}
	objects, err := kubeadmconfig.Objects(cfg.Cluster)
	if err != nil {
		return nil, err
	}
	opts, err := cfg.KubeletConfigOptions()
	if err != nil {
		return nil, err
	}
	kubelets, err := kubelet.NewConfig(opts)
	if err != nil {
		return nil, err
	}
	var signers []token.Token
	for _, wanted := range cfg.Tokens() {
		if wanted.Token.IsZero() {
			continue
		}
		secret, err := token.ToSecret(wanted)
		if err != nil {
			return nil, err
		}
		if objects = append(objects, secret); slices.Contains(wanted.Usages, token.Signing) {
			signers = append(signers, wanted.Token)
		}
	}
	info, err := discovery.Objects(cfg.Endpoint(), ca, signers...)
	if err != nil {
		return nil, err
	}
	return slices.Concat(objects, kubelets.Objects(), info, token.RBAC(), controlPlaneRBAC(opts.Version)), nil
}

// controlPlaneRBAC gives a control plane's own certificates their rights.
func controlPlaneRBAC(version release.Version) []upsert.Object {
	return append(kubelet.APIServerRBAC(version), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: AdminBinding},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: pki.ClusterAdminsGroup}},
	})
}

// CallAPI runs calls with [Node.Client], within the time that the
// configuration gives them, and reports their changes.
func (n *Node) CallAPI(ctx context.Context, call func(context.Context, kubernetes.Interface) (store.Changes, error)) error {
	client, err := n.Client(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeouts().KubernetesAPICall)
	defer cancel()
	n.waitingFor("waiting for the API server")
	defer n.waitingFor("")
	return n.did(call(ctx, client))
}

func (n *Node) ensureObjects(ctx context.Context, objects ...upsert.Object) error {
	return n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
		return upsert.Objects(ctx, client, objects...)
	})
}

func uploadClusterConfig(ctx context.Context, n *Node) error {
	return n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
		return kubeadmconfig.Upload(ctx, client, n.Config.Cluster)
	})
}

// bindControlPlane gives admin.conf and the API server's own certificate their
// rights. kubeadm has no phase for this, and does it whichever are skipped.
func bindControlPlane(ctx context.Context, n *Node) error {
	version, err := n.Config.Version()
	if err != nil {
		return err
	}
	return n.ensureObjects(ctx, controlPlaneRBAC(version)...)
}

func uploadKubeletConfig(ctx context.Context, n *Node) error {
	config, _, err := n.kubeletSetup(ctx)
	if err != nil {
		return err
	}
	return n.ensureObjects(ctx, config.Objects()...)
}

func uploadCertificates(ctx context.Context, n *Node) error {
	var remembered certshare.Key
	if !n.finished { // a later upload must not bring an old key back to life
		remembered, _ = certshare.ParseKey(n.recorded().CertificateKey)
	}
	key := cmp.Or(n.Config.CertificateKey(), remembered, certshare.GenerateKey())
	if err := n.remember(ctx, func(r *record) { r.CertificateKey = key.Reveal() }); err != nil {
		return err
	}
	err := n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
		return certshare.Upload(ctx, client, n.PKI(), key, n.Config.CertShareOptions(n.Host.Files))
	})
	if err == nil {
		n.setResult(func(r *Result) { r.CertificateKey = key })
	}
	return err
}

// tokens returns the configuration's tokens. One that it leaves open is the one
// that an earlier run generated, if there is one.
func (n *Node) tokens() []token.Options {
	tokens, remembered := n.Config.Tokens(), n.recorded().Tokens
	for i := range min(len(tokens), len(remembered)) {
		earlier, _ := token.Parse(remembered[i])
		tokens[i].Token = cmp.Or(tokens[i].Token, earlier)
	}
	return tokens
}

func createTokens(ctx context.Context, n *Node) error {
	tokens := n.tokens()
	if n.finished { // nor an old token
		tokens = n.Config.Tokens()
	}
	var whole []string
	for i := range tokens {
		tokens[i].Token = cmp.Or(tokens[i].Token, token.Generate())
		whole = append(whole, tokens[i].Token.Reveal())
	}
	ca, err := pki.LoadCertificates(ctx, n.PKI(), pki.ClusterCA)
	if err != nil {
		return err
	}
	if err := n.withdrawTokens(ctx, whole); err != nil {
		return err
	}
	if err := n.remember(ctx, func(r *record) { r.Tokens = whole }); err != nil {
		return err
	}
	if err := n.ensureObjects(ctx, token.RBAC()...); err != nil {
		return err
	}
	return n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
		for _, wanted := range tokens {
			_, change, err := token.Ensure(ctx, client, wanted)
			if err := n.didOne(change, err); err != nil {
				return nil, err
			}
		}
		return discovery.Publish(ctx, client, n.Config.Endpoint(), ca)
	})
}

// withdrawTokens deletes those of a failed init's tokens that its correction no longer wants.
func (n *Node) withdrawTokens(ctx context.Context, wanted []string) error {
	return n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (_ store.Changes, err error) {
		for _, earlier := range n.recorded().Tokens {
			if !n.finished && !slices.Contains(wanted, earlier) {
				err = errors.Join(err, n.didOne(token.Delete(ctx, client, earlier)))
			}
		}
		return nil, err
	})
}

func (n *Node) addonOptions() (addon.Options, error) {
	opts, err := n.Config.AddonOptions()
	opts.Patches, opts.KubeProxyEnv = n.patches, n.Host.ProxyEnv
	return opts, err
}

func (n *Node) addonObjects() ([]upsert.Object, error) {
	opts, err := n.addonOptions()
	if err != nil {
		return nil, err
	}
	dns, dnsErr := addon.CoreDNS(opts)
	proxy, proxyErr := addon.KubeProxy(opts)
	return append(dns, proxy...), errors.Join(dnsErr, proxyErr)
}

func installCoreDNS(ctx context.Context, n *Node) error { return n.install(ctx, addon.EnsureCoreDNS) }

func installKubeProxy(ctx context.Context, n *Node) error {
	return n.install(ctx, addon.EnsureKubeProxy)
}

func (n *Node) install(ctx context.Context, ensure func(context.Context, kubernetes.Interface, addon.Options) (store.Changes, error)) error {
	opts, err := n.addonOptions()
	if err != nil {
		return err
	}
	return n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
		return ensure(ctx, client, opts)
	})
}

// showJoinCommand puts an invitation into the result, if one of init's tokens
// still works. It asks the cluster, so that it never hands out a dead one.
func showJoinCommand(ctx context.Context, n *Node) error {
	ca, err := pki.LoadCA(ctx, n.PKI(), pki.ClusterCA)
	if err != nil {
		return err
	}
	invitation := discovery.Invitation{Endpoint: n.Config.Endpoint(), Pins: ca.Pins()}
	key, _ := certshare.ParseKey(n.recorded().CertificateKey)
	err = n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
		if owner, err := token.Get(ctx, client, certshare.OwnerID); errors.Is(err, token.ErrNotFound) || owner.Expired(time.Now()) {
			key = certshare.Key{} // the upload has expired
		}
		for _, wanted := range n.tokens() {
			if wanted.Token.IsZero() {
				continue
			}
			info, err := token.Get(ctx, client, wanted.Token.ID())
			if err != nil && !errors.Is(err, token.ErrNotFound) {
				return nil, err
			}
			if info.Token == wanted.Token && !info.Expired(time.Now()) && info.Allows(token.Signing) && info.Allows(token.Authentication) {
				invitation.Token, invitation.Expires = info.Token, info.Expires
				break
			}
		}
		return nil, nil
	})
	if invitation.Token.IsZero() {
		n.note("the cluster holds none of init's tokens; create one to join nodes")
	} else {
		n.note("nodes can join at %s with token %s", invitation.Endpoint, invitation.Token)
	}
	n.setResult(func(r *Result) {
		r.Invitation, r.CertificateKey = invitation, key
		r.takesControlPlanes = !n.Config.Cluster.ControlPlaneEndpoint.IsZero()
	})
	return err
}
