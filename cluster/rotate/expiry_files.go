package rotate

import (
	"context"
	"crypto/x509"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
)

// read lists what the node should have, and whatever else of kubeadm's it does have.
//
// The API server and etcd reload their own certificates, but not their CAs.
// No program reloads a kubeconfig.
func (s *certSurvey) read(ctx context.Context) {
	const apiServer, manager, scheduler = staticpod.APIServer, staticpod.ControllerManager, staticpod.Scheduler
	controlPlane := s.n.Config.IsControlPlane()
	stacked := s.runs(ctx, staticpod.Etcd)

	ca := s.addCA(ctx, pki.ClusterCA, true, apiServer, manager, scheduler, restart.Kubelet)
	s.addPair(ctx, ca, pki.APIServer, controlPlane)
	s.addPair(ctx, ca, pki.APIServerKubeletClient, controlPlane)
	s.addKubeconfig(ctx, ca, kubeconfig.AdminFile, controlPlane)
	s.addKubeconfig(ctx, ca, kubeconfig.SuperAdminFile, false)
	s.addKubeconfig(ctx, ca, kubeconfig.ControllerManagerFile, controlPlane, manager)
	s.addKubeconfig(ctx, ca, kubeconfig.SchedulerFile, controlPlane, scheduler)
	s.addKubeconfig(ctx, ca, kubeconfig.KubeletFile, true, restart.Kubelet)
	s.addKubeletServing(ctx, ca)

	ca = s.addCA(ctx, pki.FrontProxyCA, controlPlane, apiServer, manager)
	s.addPair(ctx, ca, pki.FrontProxyClient, controlPlane)

	ca = s.addCA(ctx, pki.EtcdCA, stacked, staticpod.Etcd, apiServer)
	for _, name := range []string{pki.EtcdServer, pki.EtcdPeer, pki.EtcdHealthcheckClient, pki.APIServerEtcdClient} {
		s.addPair(ctx, ca, name, stacked).onlyIfDue = !stacked && ca.External
	}
}

func (s *certSurvey) has(ctx context.Context, file string) bool {
	_, err := s.n.Host.Files.Read(ctx, file)
	return !errors.Is(err, fs.ErrNotExist)
}

func (s *certSurvey) runs(ctx context.Context, component staticpod.Component) bool {
	return s.has(ctx, path.Join(staticpod.DefaultManifestsDir, component.FileName()))
}

// clusterCAFiles lists where a node may keep the cluster's CA, the main place first.
func clusterCAFiles(n *cluster.Node, settings kubelet.Settings) (files []string) {
	name := pki.CertFile(pki.ClusterCA)
	for _, file := range []string{path.Join(n.Config.CertificatesDir(), name), path.Join(pki.DefaultDir, name), path.Clean(settings.ClientCAFile)} {
		if path.IsAbs(file) && !slices.Contains(files, file) {
			files = append(files, file)
		}
	}
	return files
}

// certName returns kubeadm's name for what package pki calls, say, "etcd/ca".
func certName(name string) string { return strings.ReplaceAll(name, "/", "-") }

func (s *certSurvey) inPKI(name string) Certificate {
	return Certificate{Name: certName(name), File: path.Join(s.n.Config.CertificatesDir(), pki.CertFile(name))}
}

func (s *certSurvey) add(c *nodeCert, expected bool) *nodeCert {
	if c.issuer != nil {
		c.CA, c.External = c.issuer.Name, c.issuer.External
	}
	if expected || c.Cert != nil || !errors.Is(c.Err, fs.ErrNotExist) {
		s.certs = append(s.certs, c)
	} else {
		s.lacks = append(s.lacks, c.Name)
	}
	return c
}

func (s *certSurvey) addCA(ctx context.Context, name string, expected bool, readers ...staticpod.Component) *nodeCert {
	c := &nodeCert{Certificate: s.inPKI(name), readers: readers, ca: s.opts.CAs[name]}
	// Only its kubelet knows where a worker was told to keep the CA.
	if other := path.Clean(s.kubelet.ClientCAFile); name == pki.ClusterCA && !s.n.Config.IsControlPlane() && path.Ext(other) == path.Ext(c.File) && !s.has(ctx, c.File) {
		c.File = other
	}
	if c.IsCA = true; c.ca == nil {
		c.ca, c.Err = pki.LoadCA(ctx, s.n.Host.Files, c.stem())
	}
	if c.ca != nil {
		c.Cert, c.External = c.ca.Cert, c.ca.External()
	} else if certs, err := pki.LoadCertificates(ctx, s.n.Host.Files, c.stem()); err == nil {
		c.Cert = certs[0]
	}
	return s.add(c, expected)
}

func (s *certSurvey) addPair(ctx context.Context, ca *nodeCert, name string, expected bool) *nodeCert {
	c := &nodeCert{Certificate: s.inPKI(name), issuer: ca}
	s.readPair(ctx, c)
	return s.add(c, expected)
}

// readPair takes a key that does not match, which renewal mends.
func (s *certSurvey) readPair(ctx context.Context, c *nodeCert) {
	certs, err := pki.LoadCertificates(ctx, s.n.Host.Files, c.stem())
	if c.Err = err; err != nil {
		return
	}
	key, err := pki.LoadKey(ctx, s.n.Host.Files, c.stem())
	if c.Cert, c.Err = certs[0], err; err == nil {
		c.pair = &pki.Pair{Cert: certs[0], Chain: certs[1:], Key: key}
	}
}

func (s *certSurvey) addKubeconfig(ctx context.Context, ca *nodeCert, name string, expected bool, readers ...staticpod.Component) {
	c := &nodeCert{Certificate: Certificate{Name: name, File: path.Join(kubeconfig.DefaultDir, name)}, issuer: ca, readers: readers}
	config, err := kubeconfig.Load(ctx, s.n.Host.Files, c.File)
	if c.Err = err; err == nil {
		if c.pair, c.Err = config.Pair(); errors.Is(c.Err, kubeconfig.ErrNoCertificate) && config.HasCredentials() {
			s.lacks = append(s.lacks, name) // it has a token or a plugin
			return
		}
		if certs, err := config.Certificates(); err == nil {
			c.Cert = certs[0]
		}
		c.onlyIfDue = name == kubeconfig.KubeletFile
		c.Rotating = c.onlyIfDue && s.kubelet.RotateCertificates && path.Base(config.CertificatePath()) == kubelet.CurrentCertificate
	}
	s.add(c, expected)
}

func (s *certSurvey) addKubeletServing(ctx context.Context, ca *nodeCert) {
	c := &nodeCert{Certificate: Certificate{Name: KubeletServing}, onlyIfDue: true, readers: []staticpod.Component{restart.Kubelet}}
	c.File = path.Join(s.kubelet.CertDir, kubelet.CurrentServingCertificate)
	data, err := s.n.Host.Files.Read(ctx, c.File)
	if errors.Is(err, fs.ErrNotExist) || !s.kubelet.ServerTLSBootstrap {
		c.File = path.Join(s.kubelet.CertDir, pki.CertFile(kubelet.SelfSigned))
		s.readPair(ctx, c)
		c.External = c.Cert != nil && !kubelet.IsSelfSigned(c.Cert)
		s.add(c, false)
		return
	}
	var certs []*x509.Certificate
	if err == nil {
		certs, err = pki.ParseCertificates(data)
	}
	if c.Rotating, c.issuer, c.Err = true, ca, err; err == nil {
		c.Cert, c.pair = certs[0], &pki.Pair{Cert: certs[0], Chain: certs[1:]}
	}
	s.add(c, true)
}
