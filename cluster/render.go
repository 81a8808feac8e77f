package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// RenderOptions stands in for the node that [Render] does not have.
type RenderOptions struct {
	// Node is used where the configuration gives no name, address or version.
	Node kubeadmconfig.Node
	// Source is the root folder in which the configuration's patches directory
	// is found. It is needed only if there is one.
	Source store.Store
	// CADirs is [staticpod.Options].CADirs.
	CADirs []string
	// Kubelet is the kubelet's absolute path on the machine, for [RenderNode]'s
	// drop-in. Set it if that is in neither /usr/bin nor /usr/local/bin.
	Kubelet string
}

// Render writes the first control plane's certificates, kubeconfigs and
// manifests to dir, laid out as in /etc/kubernetes, and keeps what is valid
// there. It needs no root and no network, and runs on any operating system.
func Render(ctx context.Context, cfg *kubeadmconfig.Config, dir store.Store, opts RenderOptions) (store.Changes, error) {
	r, err := newRendering(ctx, cfg, opts)
	if err != nil {
		return nil, err
	}
	return r.controlPlane(ctx, dir, "pki", ".", "manifests")
}

// RenderNode is [Render] for a whole machine: every file has its path on the
// node, and the kubelet's are among them, with its systemd drop-in. A kubelet
// started on these files, after "systemctl daemon-reload", brings the control
// plane up; [Init] on that node then finishes the cluster.
func RenderNode(ctx context.Context, cfg *kubeadmconfig.Config, root store.Store, opts RenderOptions) (store.Changes, error) {
	r, err := newRendering(ctx, cfg, opts)
	if err != nil {
		return nil, err
	}
	shared, sharedErr := r.cfg.KubeletConfigOptions()
	node, nodeErr := r.cfg.KubeletNodeOptions()
	config, err := kubelet.NewConfig(shared)
	if err := errors.Join(sharedErr, nodeErr, err); err != nil {
		return nil, err
	}
	node.Patches = r.patches
	changes, err := r.controlPlane(ctx, root, r.cfg.CertificatesDir(), kubeconfig.DefaultDir, staticpod.DefaultManifestsDir)
	if err != nil {
		return changes, err
	}
	more, err := kubelet.Ensure(ctx, root, config, node)
	if changes = append(changes, more...); err != nil {
		return changes, err
	}
	if _, err := kubelet.EnsureUnit(ctx, root, ""); !errors.Is(err, kubelet.ErrNoService) {
		return changes, err
	}
	// The unit is on a machine that cannot be looked at, and may pass no flags.
	dropIn, err := kubelet.DropIn(opts.Kubelet)
	if err != nil {
		return changes, err
	}
	more, err = store.PutAll(ctx, root, dropIn)
	return append(changes, more...), err
}

type rendering struct {
	cfg     *kubeadmconfig.Config
	patches []staticpod.Patch
	caDirs  []string
}

func newRendering(ctx context.Context, cfg *kubeadmconfig.Config, opts RenderOptions) (r rendering, err error) {
	if cfg, err = cmp.Or(cfg, &kubeadmconfig.Config{}).ForInit(); err != nil {
		return r, err
	}
	r = rendering{cfg: cfg.WithDefaults(opts.Node), caDirs: opts.CADirs}
	if err := r.cfg.Validate(); err != nil {
		return r, err
	}
	if dir := r.cfg.PatchesDir(); dir != "" {
		if opts.Source == nil {
			return r, fmt.Errorf("patches.directory is %s: set RenderOptions.Source to where it is found", dir)
		}
		r.patches, err = staticpod.LoadPatches(ctx, store.Sub(opts.Source, dir))
	}
	return r, err
}

func (r rendering) controlPlane(ctx context.Context, out store.Store, pkiDir, kubeconfigDir, manifestsDir string) (store.Changes, error) {
	certs, kubeconfigs := store.Sub(out, pkiDir), store.Sub(out, kubeconfigDir)
	set, setErr := r.cfg.Certificates()
	files, filesErr := r.cfg.KubeconfigFiles()
	podOpts, err := podOptions(ctx, r.cfg, certs, r.patches)
	if err := cmp.Or(setErr, filesErr, err); err != nil {
		return nil, err
	}
	podOpts.CADirs = r.caDirs
	pods, err := staticpod.Build(podOpts)
	if err != nil {
		return nil, err
	}

	opts := r.cfg.KubeconfigOptions()
	opts.Keys = kubeconfig.StartKeys(ctx, kubeconfigs, opts.KeyType, files...)
	defer opts.Keys.Close()
	changes, err := pki.Ensure(ctx, certs, set)
	if changes = under(pkiDir, changes); err != nil {
		return changes, err
	}
	ca, err := pki.LoadCA(ctx, certs, pki.ClusterCA)
	if err != nil {
		return changes, err
	}
	more, err := kubeconfig.Ensure(ctx, kubeconfigs, ca, opts, files...)
	if changes = append(changes, under(kubeconfigDir, more)...); err != nil {
		return changes, err
	}
	more, err = staticpod.Ensure(ctx, store.Sub(out, manifestsDir), pods...)
	return append(changes, under(manifestsDir, more)...), err
}

// podOptions adds to the configuration what the node's CA means for its pods.
func podOptions(ctx context.Context, cfg *kubeadmconfig.Config, certs store.Store, patches []staticpod.Patch) (staticpod.Options, error) {
	opts, err := cfg.StaticPodOptions()
	if err != nil {
		return opts, err
	}
	opts.Patches = patches
	switch ca, err := pki.LoadCA(ctx, certs, pki.ClusterCA); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return opts, err
	case ca.External():
		opts.ExternalCA = true
	case len(ca.Others) > 0:
		opts.SignerCertFile = pki.SignerCertFile
	}
	return opts, nil
}
