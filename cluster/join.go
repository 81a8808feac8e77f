package cluster

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
)

const joinFlow = "join"

// ErrNameTaken reports that a Ready node has the name that this one would join under.
var ErrNameTaken = errors.New("a node of that name is Ready in the cluster; choose another name, or delete that Node")

// JoinOption is a choice that kubeadm's configuration has no field for.
type JoinOption int

// EvictStuckLearner lets a control plane remove another node's etcd learner
// that has made no progress for 15 seconds. etcd takes one learner at a time,
// and without this a join waits until the other's deadline has passed.
const EvictStuckLearner JoinOption = 1

// UseBalancer points the kubelet at the node's balancer, on its default port,
// with TLS verified whether or not the API servers have the loopback names. The
// balancer must run, or be installed as a service: see [BalancerService].
//
// All nodes share kube-proxy's kubeconfig. A control plane points that too, if
// every node uses a balancer; a worker has no right to, and warns if it is not.
const UseBalancer JoinOption = 2

// Join returns the plan that adds host to a cluster, as a worker or, if cfg has
// a controlPlane, as a control plane.
//
// A node that holds another cluster's CA is refused with [ErrOtherCluster]. On
// one that has joined this cluster a run needs no live token, and changes nothing
// unless the kubelet's service lacks its flags or is disabled.
//
// A control plane that lost its disk takes over its old Node, and replaces its
// old etcd member if that has the same name and peer URL, does not answer, and
// is not needed for the quorum.
func Join(cfg *kubeadmconfig.Config, host Host, options ...JoinOption) (Plan, error) {
	cfg, err := cmp.Or(cfg, &kubeadmconfig.Config{}).ForJoin()
	if err != nil {
		return Plan{}, err
	}
	const prepare = "control-plane-prepare/"
	plan := Plan{flow: flow{joinFlow, examineJoin, markFinished, paceJoin}, config: cfg, host: host, steps: []Step{
		changing("preflight", runPreflight),
		changing(prepare+"download-certs", downloadCertificates, "preflight").except(noCertificateKey),
		changing(prepare+"certs", ensureCertificates(), prepare+"download-certs").except(worker),
		changing(prepare+"kubeconfig", ensureKubeconfigs(), prepare+"download-certs").except(worker),
		// An API server that waits long for its etcd exits, and is then held back.
		changing(prepare+"control-plane", ensureManifests(staticpod.APIServer, staticpod.ControllerManager, staticpod.Scheduler), "etcd-join/learner").
			except(worker),
		changing("kubelet-start", startKubelet, prepare+"download-certs"),
		changing("etcd-join/learner", startLearner(slices.Contains(options, EvictStuckLearner)), "kubelet-start", prepare+"certs", prepare+"kubeconfig").
			alsoCalled("control-plane-join/etcd").except(noEtcdMember),
		changing("etcd-join/promote", promoteLearner, "etcd-join/learner").alsoCalled("control-plane-join/etcd").except(noEtcdMember),
		changing("kubelet-wait-bootstrap", waitForKubelet, "kubelet-start", prepare+"control-plane", "etcd-join"),
		changing("control-plane-join/mark-control-plane", markNode, "kubelet-wait-bootstrap").except(worker),
		Step{Name: "wait-control-plane", Run: waitForControlPlane, After: []string{prepare + "control-plane", "etcd-join"}}.except(worker),
	}}
	if slices.Contains(options, UseBalancer) {
		plan = plan.withBalancer()
	}
	plan = plan.Skip(cfg.SkipPhases()...)
	return plan, plan.err
}

func worker(n *Node) string {
	if !n.Config.IsControlPlane() {
		return "the node is a worker"
	}
	return ""
}

func noEtcdMember(n *Node) string { return cmp.Or(worker(n), externalEtcd(n)) }

func noCertificateKey(n *Node) string {
	if n.Config.IsControlPlane() && n.Config.CertificateKey().IsZero() {
		return "with no certificate key, the CAs must be on the node"
	}
	return worker(n)
}

func examineJoin(ctx context.Context, n *Node) error {
	if err := errors.Join(n.findFinished(ctx), n.completeConfig(ctx)); err != nil {
		return err
	}
	if n.record.Flow == initFlow && !n.finished {
		return fmt.Errorf("%w: init has begun on it", ErrOtherCluster)
	}
	if err := n.findCluster(ctx); err != nil {
		return err
	}
	if n.finished && !n.plan.picked {
		n.note("this node has joined the cluster already")
		changed := n.changedSettings(ctx)
		if pod, _ := n.manifest(ctx, staticpod.APIServer); (pod != nil) != n.Config.IsControlPlane() {
			changed = append(changed, "controlPlane")
		}
		if err := refuseChanged(changed); err != nil {
			return err
		}
		return n.mendKubeletService(ctx)
	}
	if err := n.readCluster(ctx); err != nil {
		return err
	}
	if err := n.checkOwnCAs(ctx); err != nil {
		return err
	}
	n.note("joining %s, Kubernetes %s, as %s", n.joined.Endpoint, n.Config.Cluster.KubernetesVersion, n.Config.Registration().Name)
	return n.checkBuilds(ctx)
}

// checkOwnCAs refuses a control plane that has neither the CAs nor a key to
// download them with, before its kubelet registers a Node.
func (n *Node) checkOwnCAs(ctx context.Context) error {
	if !n.Config.IsControlPlane() || !n.Config.CertificateKey().IsZero() || n.plan.picked || n.plan.customised {
		return nil
	}
	set, err := n.Config.Certificates()
	if err != nil {
		return err
	}
	set.Leaves = nil
	_, err = pki.Ensure(ctx, store.NewOverlay(n.PKI()), set)
	return err
}

// findCluster discovers the cluster, and refuses a node that trusts another.
func (n *Node) findCluster(ctx context.Context) error {
	trusted, err := n.trustedCA(ctx)
	if err != nil {
		return err
	}
	// The pins alone tell a finished node's cluster, whose token may be long gone.
	var pins []pki.Pin
	if byToken := n.Config.Join.Discovery.BootstrapToken; n.finished && !n.plan.picked && byToken != nil {
		pins = byToken.CACertHashes
	}
	if len(pins) == 0 {
		if n.joined, err = n.discover(ctx); err != nil {
			return err
		}
		pins = n.joined.Pins()
	}
	if len(trusted) > 0 && !anyPinned(trusted, pins) {
		return fmt.Errorf("%w: the CA that it trusts has the pin %s", ErrOtherCluster, pki.PinOf(trusted[0]))
	}
	return nil
}

// trustedCA returns the CA that the node has, or nil if it has none.
func (n *Node) trustedCA(ctx context.Context) ([]*x509.Certificate, error) {
	identity, err := n.kubeletIdentity(ctx)
	if err != nil {
		return nil, err
	}
	if identity != nil {
		return identity.CA()
	}
	file := n.Config.Join.CACertPath
	return unlessAbsent(pki.LoadCertificates(ctx, n.Host.folder(path.Dir(file)), strings.TrimSuffix(path.Base(file), ".crt")))
}

func (n *Node) discover(ctx context.Context) (*discovery.Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeouts().Discovery)
	defer cancel()
	onWait := func(reason error) {
		n.Progress("waiting: %v", reason)
		n.waitingFor("waiting: " + reason.Error())
	}
	how := n.Config.Discovery()
	if how.File != nil {
		opts := how.FileOptions()
		opts.Dial, opts.Proxy, opts.OnWait = n.Host.Dial, n.Host.Proxy, onWait
		if how.File.IsURL() {
			return discovery.FromURL(ctx, how.File.KubeConfigPath, opts)
		}
		return discovery.FromFile(ctx, n.Host.Files, n.Host.absolute(how.File.KubeConfigPath), opts)
	}
	opts := how.BootstrapToken.Options()
	opts.Dial, opts.Proxy, opts.OnWait = n.Host.Dial, n.Host.Proxy, onWait
	found, err := discovery.Fetch(ctx, how.BootstrapToken.APIServerEndpoint, how.BootstrapToken.Token, opts)
	if err == nil && !how.TLSBootstrapToken.IsZero() {
		found.Kubeconfig = found.Kubeconfig.WithToken(how.TLSBootstrapToken)
	}
	return found, err
}

// readCluster completes the configuration with the cluster's own.
func (n *Node) readCluster(ctx context.Context) (err error) {
	if n.joiner, err = n.connect(ctx, n.joined.Kubeconfig, endpoint.Endpoint{}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeouts().KubernetesAPICall)
	defer cancel()
	n.waitingFor("reading the configuration from " + n.joined.Endpoint.String())
	var cluster *kubeadmconfig.ClusterConfiguration
	var namesake *corev1.Node
	var group errgroup.Group
	group.Go(whileNew(ctx, func(ctx context.Context) (err error) {
		cluster, err = kubeadmconfig.Download(ctx, n.joiner)
		return err
	}))
	group.Go(whileNew(ctx, func(ctx context.Context) (err error) {
		n.sharedKubelet, err = kubelet.Download(ctx, n.joiner)
		return err
	}))
	group.Go(whileNew(ctx, func(ctx context.Context) (err error) {
		namesake, err = n.readyNamesake(ctx, n.joiner)
		return err
	}))
	if err := group.Wait(); err != nil {
		return n.blameToken(err)
	}
	if unknown := cluster.UnknownFields(); len(unknown) > 0 {
		n.Warn("the cluster's configuration has fields that this program does not know: %s", strings.Join(unknown, ", "))
	}
	n.Config.Cluster = cluster
	n.Config = n.Config.WithDefaults(kubeadmconfig.Node{})
	if err := n.Config.Validate(); err != nil || namesake == nil {
		return err
	}
	return n.checkTakeover(ctx, namesake)
}

// blameToken says what an API server's bare "Unauthorized" means to a joiner.
// A signature outlasts its token for a moment, and a discovery file has none.
func (n *Node) blameToken(err error) error {
	if bearer := n.Config.Join.Discovery.TLSBootstrapToken; apierrors.IsUnauthorized(err) && !bearer.IsZero() {
		return fmt.Errorf("%w: token %s is %w", err, bearer, token.ErrNotFound)
	}
	return err
}

// whileNew repeats a call that is refused for the first seconds. An API server
// learns of a new token or binding through its caches, a moment after the write.
func whileNew(ctx context.Context, call func(context.Context) error) func() error {
	const lag = 3 * time.Second
	return func() error {
		for start := time.Now(); ; {
			err := call(ctx)
			if refused := apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err); !refused || time.Since(start) > lag {
				return err
			}
			select {
			case <-ctx.Done():
				return errors.Join(ctx.Err(), err)
			case <-time.After(100 * time.Millisecond):
			}
		}
	}
}

// readyNamesake returns the Ready Node, if any, that has this node's name and
// may be another machine.
func (n *Node) readyNamesake(ctx context.Context, client kubernetes.Interface) (*corev1.Node, error) {
	name := n.Config.Registration().Name
	if n.finished || n.record.Settings[nameSetting] == n.settings()[nameSetting] {
		return nil, nil
	}
	if old := n.kubeletName(ctx); old != "" && old != name {
		return nil, fmt.Errorf("this node's kubelet has a certificate for %q: join under that name, or reset the node", old)
	}
	node, err := retry.Value(ctx, func(ctx context.Context) (*corev1.Node, error) {
		return client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look for a Node named %s: %w", name, err)
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			return node, nil
		}
	}
	return nil, nil
}

func downloadCertificates(ctx context.Context, n *Node) error {
	if n.recorded().HasSharedCertificates && !n.plan.picked {
		n.note("downloaded by an earlier run")
		return nil
	}
	// From here on the node holds the cluster's keys, and init must keep off it.
	if err := n.remember(ctx, func(*record) {}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeouts().KubernetesAPICall)
	defer cancel()
	changes, err := certshare.Download(ctx, n.joiner, n.PKI(), n.Config.CertificateKey(), n.Config.CertShareOptions(n.Host.Files))
	if err := n.did(under(n.Config.CertificatesDir(), changes), err); err != nil {
		return n.blameToken(err)
	}
	return n.remember(ctx, func(r *record) { r.HasSharedCertificates = true })
}
