package rotate

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/rotation"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// draft is a node's files as a stage wants them, before any is written.
type draft struct {
	*visit
	files *store.Overlay
	// ca is the root as the draft has it, with no key on a worker. It is nil for the service-account key.
	ca       *pki.CA
	renewal  pki.RenewOptions
	restarts []staticpod.Component
}

func (d *draft) pki() store.Store { return store.Sub(d.files, d.Config.CertificatesDir()) }

func (d *draft) restart(programs ...staticpod.Component) {
	for _, program := range programs {
		if program == restart.Kubelet || program != "" && d.Config.IsControlPlane() {
			d.restarts = append(d.restarts, program)
		}
	}
}

func (v *visit) draft(ctx context.Context, key certshare.Key) (*draft, error) {
	d := &draft{visit: v, files: store.NewOverlay(v.Host.Files), renewal: pki.RenewOptions{Force: true, NewKey: true}}
	if err := d.trust(ctx); err != nil {
		return nil, err
	}
	if v.Config.IsControlPlane() {
		if err := d.sign(ctx, key); err != nil {
			return nil, err
		}
	}
	if v.state.Root == rotation.ServiceAccount {
		return d, nil
	}
	if v.Config.IsControlPlane() {
		stored, err := v.storedConfig(ctx)
		if err != nil {
			return nil, err
		}
		d.renewal.Validity = stored.CertificateValidityPeriod
		if d.ca, err = pki.LoadCA(ctx, d.pki(), v.state.Root.Name()); err != nil {
			return nil, err
		}
		if err := d.leaves(ctx, "."); err != nil {
			return nil, err
		}
	} else {
		d.ca = &pki.CA{Cert: v.state.Signer().Certificate()}
	}
	if v.state.Root != rotation.ClusterCA {
		return d, nil
	}
	if err := d.followKubelet(ctx); err != nil {
		return nil, err
	}
	return d, d.kubeconfigs(ctx)
}

func readBundle(ctx context.Context, files store.Store, root rotation.Root, file string) (rotation.Bundle, error) {
	data, err := files.Read(ctx, file)
	if err != nil {
		return nil, err
	}
	bundle, err := rotation.ParseBundle(root, data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return bundle, nil
}

// bundleFiles lists where a node may keep what it trusts for a root, the main place first.
func (v *visit) bundleFiles(ctx context.Context) ([]string, error) {
	if root := v.state.Root; root != rotation.ClusterCA {
		return []string{path.Join(v.Config.CertificatesDir(), root.BundleFile())}, nil
	}
	settings, err := kubelet.ReadSettings(ctx, v.Host.Files)
	return clusterCAFiles(v.Node, settings), err
}

func (d *draft) trust(ctx context.Context) error {
	files, err := d.bundleFiles(ctx)
	if err != nil {
		return err
	}
	for i, file := range files {
		have, err := readBundle(ctx, d.files, d.state.Root, file)
		essential := i == 0 && d.Config.IsControlPlane()
		switch {
		case err != nil && (essential || !errors.Is(err, fs.ErrNotExist)):
			return err
		case !d.state.Concerns(have) && essential:
			return fmt.Errorf("%w %s: %s holds neither %s nor %s; reset this node and join it again", ErrCannotRotate, d.state.Root, file, d.state.Old, d.state.New)
		case !d.state.Concerns(have):
			continue
		}
		want := d.state.Bundle(have)
		if want.Same(have) && want[0].Pin() == have[0].Pin() {
			continue
		}
		data, err := want.Marshal()
		if err != nil {
			return err
		}
		mode := store.Public
		if d.state.Root == rotation.ServiceAccount {
			mode = store.Private
		}
		if err := d.files.Write(ctx, file, data, mode); err != nil {
			return err
		}
		if !want.Same(have) {
			if err := d.restartTrusting(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// restartTrusting names the programs that read a bundle only as they start. All
// that use the front proxy's follow the file, as the API server does for its clients'.
func (d *draft) restartTrusting(ctx context.Context) error {
	switch d.state.Root {
	case rotation.EtcdCA:
		d.restart(staticpod.Etcd, staticpod.APIServer)
	case rotation.ServiceAccount:
		d.restart(staticpod.APIServer)
	case rotation.ClusterCA:
		d.restart(staticpod.ControllerManager, staticpod.Scheduler, restart.Kubelet)
		pod, err := readManifest(ctx, d.Node, staticpod.APIServer)
		if pod == nil {
			return err
		}
		if file, _ := staticpod.ArgsOf(pod).Get("kubelet-certificate-authority"); file != "" {
			d.restart(staticpod.APIServer)
		}
	}
	return nil
}

// sign gives a control plane the stage's private key. It wants the one that is
// to stay at hand from the first stage on, while turning back costs nothing.
func (d *draft) sign(ctx context.Context, key certshare.Key) error {
	s := d.state
	present, err := pki.LoadKey(ctx, d.pki(), s.Root.Name())
	if errors.Is(err, fs.ErrNotExist) && s.Abandoned {
		return nil // it was refused for that, and has nothing to undo
	} else if err != nil {
		return err
	}
	j, err := readJournal(ctx, d.Node)
	if err != nil {
		return err
	}
	needsNoMore := j.keyOf(s.New) != nil || s.Dropped() && s.Staying().Owns(present)
	if !needsNoMore && s.UnderWay() && !key.IsZero() {
		keys, err := rotation.OpenKeys(ctx, d.client, s, key)
		if err == nil {
			err = keepKeys(ctx, d.Node, keys.Old, keys.New)
		}
		if err == nil {
			j, err = readJournal(ctx, d.Node)
		}
		if err != nil {
			return err
		}
	}
	keyOf := func(anchor rotation.Anchor) crypto.Signer {
		if anchor.Owns(present) {
			return present
		}
		return j.keyOf(anchor)
	}
	signer := keyOf(s.Signer())
	if signer == nil || keyOf(s.Staying()) == nil {
		return fmt.Errorf("%w, which was shown when it began; if that is lost, abandon the rotation, or reset this node and join it again", ErrNeedsKey)
	}
	if s.Signer().Owns(present) {
		return nil
	}
	data, err := pki.EncodeKey(signer)
	if err != nil {
		return err
	}
	switch s.Root {
	case rotation.ServiceAccount:
		d.restart(staticpod.APIServer, staticpod.ControllerManager)
	case rotation.ClusterCA:
		// The controller manager follows this file and the key, and takes them up once they match.
		if err := d.pki().Write(ctx, pki.SignerCertFile, pki.EncodeCertificates(s.Signer().Certificate()), store.Public); err != nil {
			return err
		}
	}
	return d.pki().Write(ctx, pki.KeyFile(s.Root.Name()), data, store.Private)
}

// leaves reissues, with new keys, all in a folder that the leaving CA signed.
// The API server and etcd take up their own with no restart.
func (d *draft) leaves(ctx context.Context, dir string) error {
	entries, err := d.pki().List(ctx, dir)
	if err != nil {
		return err
	}
	known, _ := pki.ClusterSet(pki.ClusterOptions{})
	for _, entry := range entries {
		if strings.HasSuffix(entry, "/") && dir == "." {
			if err := d.leaves(ctx, path.Clean(entry)); err != nil {
				return err
			}
		}
		name, isCert := strings.CutSuffix(path.Join(dir, entry), ".crt")
		if !isCert {
			continue
		}
		ours := slices.Contains(known.Names(), name)
		certs, err := pki.LoadCertificates(ctx, d.pki(), name)
		if err == nil && d.state.Replaces(certs[0]) {
			_, err = pki.Renew(ctx, d.pki(), d.ca, name, d.renewal)
			d.warnOfOthers(ours, path.Join(d.Config.CertificatesDir(), pki.CertFile(name)), err)
		}
		if err != nil && ours {
			return err
		}
	}
	return nil
}

// warnOfOthers tells what became of a file that no program of ours reads.
func (d *draft) warnOfOthers(ours bool, file string, err error) {
	if !ours && err != nil {
		d.Warn("%s is signed by the CA that is leaving, and is left as it is: %v", file, err)
	} else if !ours {
		d.Warn("%s is reissued: restart whatever reads it", file)
	}
}

// kubeconfigReader returns the program that reads a kubeconfig as it starts.
func kubeconfigReader(name string) (program staticpod.Component, ours bool) {
	program, ours = map[string]staticpod.Component{
		kubeconfig.AdminFile: "", kubeconfig.SuperAdminFile: "", kubeconfig.BootstrapKubeletFile: "",
		kubeconfig.ControllerManagerFile: staticpod.ControllerManager,
		kubeconfig.SchedulerFile:         staticpod.Scheduler,
		kubeconfig.KubeletFile:           restart.Kubelet,
	}[name]
	return program, ours
}

func (d *draft) kubeconfigs(ctx context.Context) error {
	names, err := d.files.List(ctx, kubeconfig.DefaultDir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if path.Ext(name) != ".conf" {
			continue
		}
		program, ours := kubeconfigReader(name)
		// A worker has no use for an administrator's kubeconfig, and cannot reissue it.
		ours = ours && (d.Config.IsControlPlane() || program == restart.Kubelet)
		changed, err := d.kubeconfig(ctx, path.Join(kubeconfig.DefaultDir, name), ours)
		if err != nil && ours {
			return err
		}
		if changed {
			d.restart(program)
		}
	}
	return nil
}

func (d *draft) kubeconfig(ctx context.Context, file string, ours bool) (changed bool, _ error) {
	config, err := kubeconfig.Load(ctx, d.files, file)
	if err != nil {
		return false, err
	}
	cas, err := config.CA()
	have := rotation.BundleOf(cas...)
	if err != nil || !d.state.Concerns(have) {
		return false, err
	}
	want := d.state.Bundle(have)
	if changed = !want.Same(have); changed {
		data, err := config.WithCA(want.Certificates()...).Marshal()
		if err == nil {
			err = d.files.Write(ctx, file, data, store.Private)
		}
		if err != nil {
			return false, err
		}
	}
	certs, err := config.Certificates()
	if errors.Is(err, kubeconfig.ErrNoCertificate) {
		return changed, nil
	} else if err != nil || !d.state.Replaces(certs[0]) {
		return changed, err
	}
	ca := &pki.CA{Cert: want[0].Certificate(), Others: want[1:].Certificates(), Signer: d.ca.Signer}
	if ca.External() && file == kubelet.KubeconfigPath {
		return true, d.requestClientCertificate(ctx, ca)
	}
	_, err = kubeconfig.Renew(ctx, d.files, ca, file, d.renewal)
	if d.warnOfOthers(ours, file, err); ours && err == nil && path.Base(file) == kubeconfig.AdminFile {
		d.Warn("%s is reissued: replace its copies, such as ~/.kube/config, and every other kubeconfig of this cluster", file)
	}
	return true, err
}
