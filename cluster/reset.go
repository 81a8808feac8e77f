package cluster

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/preflight"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

const resetFlow = "reset"

// ResetOption is a choice that kubeadm's configuration has no field for.
type ResetOption int

// DiscardEtcdData deletes the node's etcd data even if the node could not leave
// its cluster. The data may be the last copy, and the others may lose their quorum.
const DiscardEtcdData ResetOption = iota + 1

// Reset returns the plan that takes a node apart, whoever set it up. It asks
// nobody: the configuration's force is for your program to act on.
//
// The node leaves etcd first. If that cannot be confirmed, the run stops with
// [ErrEtcdDataKept] and the node is as it was. As with kubeadm, the Node object,
// the network add-on's files and the packet filter's rules stay.
func Reset(cfg *kubeadmconfig.Config, host Host, options ...ResetOption) (Plan, error) {
	cfg, err := cmp.Or(cfg, &kubeadmconfig.Config{}).ForReset()
	if err != nil {
		return Plan{}, err
	}
	plan := Plan{flow: flow{name: resetFlow, examine: examineReset}, config: cfg, host: host, steps: []Step{
		{Name: "preflight", Run: checkRoot},
		{Name: "remove-etcd-member", Run: leaveEtcd(slices.Contains(options, DiscardEtcdData)), After: []string{"preflight"}},
		{Name: "cleanup-node", Run: cleanUpNode, After: []string{"remove-etcd-member"}},
	}}.Skip(cfg.SkipPhases()...)
	return plan, plan.err
}

func examineReset(ctx context.Context, n *Node) (err error) {
	// If this reset is refused, init must not take the record that it began for its own.
	n.finished = true
	reset := n.Config.Reset
	if reset.CRISocket == "" {
		settings, _ := kubelet.ReadSettings(ctx, n.Host.Files) // a damaged node is reset all the same
		if reset.CRISocket = settings.CRISocket; reset.CRISocket == "" {
			if reset.CRISocket, err = cri.Detect(ctx, n.Host.Dial); err != nil {
				return err
			}
		}
	}
	if pod, _ := n.manifest(ctx, staticpod.APIServer); pod != nil {
		reset.CertificatesDir = cmp.Or(reset.CertificatesDir, certificatesDirOf(pod))
	}
	n.Config = n.Config.WithDefaults(kubeadmconfig.Node{})
	n.note("taking this node apart")
	return n.Config.Validate()
}

func checkRoot(ctx context.Context, n *Node) error {
	n.note("the checks pass")
	return n.runChecks(ctx, append([]preflight.Check{preflight.Root(n.Host.Machine)}, n.plan.checks...)...)
}

func cleanUpNode(ctx context.Context, n *Node) error {
	if entries, _ := n.Host.Files.List(ctx, kubelet.Dir); len(entries) > 0 {
		n.rememberIfPossible(ctx, func(r *record) { r.Resetting = true })
	}
	if err := n.stopPods(ctx); err != nil {
		return err
	}
	if settings, err := kubelet.ReadSettings(ctx, n.Host.Files); err == nil && path.Clean(settings.RootDir) != kubelet.Dir {
		n.Warn("the kubelet's root-dir, %s, may hold other things and is left as it is", settings.RootDir)
	}
	err := errors.Join(
		n.unmountBelow(ctx, kubelet.Dir, n.Config.Reset.UnmountFlags),
		// The manifests say where the certificates are, so they go second.
		n.removeCertificates(ctx),
		n.emptyDir(ctx, staticpod.DefaultManifestsDir, nil),
		n.removeFiles(ctx, kubeconfig.DefaultDir, kubeconfig.AdminFile, kubeconfig.SuperAdminFile, kubeconfig.KubeletFile,
			kubeconfig.BootstrapKubeletFile, kubeconfig.ControllerManagerFile, kubeconfig.SchedulerFile),
	)
	if n.Config.Reset.CleanupTmpDir {
		err = errors.Join(err, n.emptyDir(ctx, kubeconfig.DefaultDir+"/tmp", nil))
	}
	isRecord := func(entry string) bool { return entry == path.Base(recordFile) }
	if err := errors.Join(err, n.emptyDir(ctx, kubelet.Dir, isRecord)); err != nil {
		return err
	}
	n.recordChange = store.Change{}
	return n.removeFiles(ctx, kubelet.Dir, path.Base(recordFile))
}

// stopPods stops the kubelet and removes every pod.
func (n *Node) stopPods(ctx context.Context) error {
	if err := n.Host.Services.Stop(ctx, kubelet.Service); err != nil {
		return err
	}
	runtime, err := n.Runtime()
	if err != nil {
		return err
	}
	n.waitingFor("removing pods")
	removed, err := cri.RemoveAll(ctx, runtime)
	if removed > 0 {
		n.note("the kubelet is stopped and %d pods are removed", removed)
	}
	if err != nil && ctx.Err() == nil {
		// A broken runtime or network plugin is a common reason to reset.
		n.Warn("some pods may still run: %v", err)
		return nil
	}
	return err
}

// removeCertificates empties the usual folder. Any other may hold files that
// are not the cluster's, so there it deletes by name.
func (n *Node) removeCertificates(ctx context.Context) error {
	dir := path.Clean(n.Config.CertificatesDir())
	if dir == pki.DefaultDir {
		return n.emptyDir(ctx, dir, nil)
	}
	set, err := pki.ClusterSet(pki.ClusterOptions{})
	if err != nil {
		return err
	}
	files := []string{pki.SignerCertFile, pki.RotationFile, pki.PublicKeyFile(pki.ServiceAccount)}
	for _, name := range set.Names() {
		files = append(files, pki.CertFile(name), pki.KeyFile(name), strings.TrimSuffix(pki.CertFile(name), "crt")+"csr")
	}
	// A join writes the CA to the usual folder too.
	return errors.Join(n.removeFiles(ctx, dir, files...), n.removeFiles(ctx, pki.DefaultDir, pki.CertFile(pki.ClusterCA)))
}

// rememberIfPossible only warns of a failure, since a full disk is a reason to reset.
func (n *Node) rememberIfPossible(ctx context.Context, edit func(*record)) {
	if err := n.remember(ctx, edit); err != nil {
		n.Warn("a reset that is cut short will not be recognised: %v", err)
	}
}
