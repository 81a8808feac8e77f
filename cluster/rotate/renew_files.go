package rotate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/cri"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
)

// loopbackLifetime is the least that the certificate lasts with which an API
// server talks to itself. It makes one when it starts, and never another.
const loopbackLifetime = 365 * 24 * time.Hour

// renewal is one pass over a node's files.
type renewal struct {
	*certSurvey
	// byRequest allows signing requests to be written, and their answers to be taken in.
	byRequest bool
	// bootstrap is the token's kubeconfig, once the cluster has been discovered with it.
	bootstrap *kubeconfig.Config
}

func renewFiles(ctx context.Context, n *cluster.Node, opts RenewOptions, byRequest bool) error {
	if _, err := rotationAtRest(ctx, n); err != nil {
		return err
	}
	s, err := surveyCertificates(ctx, n, opts)
	if err != nil {
		return err
	}
	r := &renewal{certSurvey: s, byRequest: byRequest}
	if err := r.checkOptions(); err != nil {
		return err
	}
	if err := r.refuse(); err != nil {
		return err
	}
	if s.unasked != nil && slices.ContainsFunc(s.certs, s.wanted) {
		n.Warn("using the default validity periods, as the cluster's cannot be read: %v", s.unasked)
	}
	for _, c := range s.certs {
		if c.IsCA {
			if err := r.renewCA(ctx, c); err != nil {
				return fmt.Errorf("%s: %w", c.Name, err)
			}
		}
	}
	s.judge()
	var errs []error
	for _, c := range s.certs {
		if !c.IsCA && ctx.Err() == nil {
			if err := r.renewLeaf(ctx, c); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", c.Name, err))
			}
		}
	}
	if err := cmp.Or(ctx.Err(), errors.Join(errs...)); err != nil || !byRequest {
		return err
	}
	s.judge()
	return r.clearRequests(ctx)
}

// refuse names, before anything changes, what was asked for and cannot be done.
func (r *renewal) refuse() error {
	var (
		errs    []error
		expired []string
		extend  bool
	)
	for _, c := range r.certs {
		needed := slices.ContainsFunc(r.certs, func(leaf *nodeCert) bool { return leaf.issuer == c && r.wanted(leaf) })
		switch unreadable := r.unreadable(c); {
		case r.named(c) && unreadable != nil && (r.byRequest || !errors.Is(unreadable, fs.ErrNotExist)):
			errs = append(errs, fmt.Errorf("%s: %w", c.Name, unreadable))
		case !needed || c.Err == nil || c.External:
		case !errors.Is(c.Err, pki.ErrExpired):
			errs = append(errs, fmt.Errorf("%s: %w", c.Name, c.Err))
		default:
			if expired = append(expired, c.Name); !r.named(c) {
				errs, extend = append(errs, fmt.Errorf("%s: %w", c.Name, c.Err)), true
			}
		}
	}
	err := errors.Join(errs...)
	if !extend {
		return err
	}
	// The usual remedy for an expired certificate is the run that has just been refused.
	finding, _ := diagnose.Explain(err)
	finding.Remedy = fmt.Sprintf(`if the clock is right, run "certs renew %s all" on each control plane: an extended CA keeps its key and its pin`, strings.Join(expired, " "))
	return finding
}

// unreadable says why there is nothing to renew a certificate from.
func (r *renewal) unreadable(c *nodeCert) error {
	switch {
	case c.IsCA && c.ca != nil:
		return nil
	case !c.IsCA && c.issuer != nil && c.issuer.ca == nil:
		return c.issuer.Err
	case c.pair != nil, c.Name == kubeconfig.KubeletFile && errors.Is(c.Err, kubeconfig.ErrUnreadPath):
		// The node's name is all that the kubelet's certificate holds.
		return nil
	}
	return c.Err
}

func (r *renewal) renewLeaf(ctx context.Context, c *nodeCert) error {
	if err := r.unreadable(c); err != nil {
		if r.chosen(c) {
			r.n.Warn("%s is not renewed: %v", c.Name, err)
		}
		return nil
	}
	if c.Name == KubeletServing {
		return r.renewKubeletServing(ctx, c)
	}
	ca, terms := c.issuer.ca, r.terms(c)
	terms.Force = true
	if taken, err := r.takeSigned(ctx, c); taken || err != nil {
		return err
	}
	switch {
	case !r.wanted(c):
		return r.alignCA(ctx, c)
	case c.External:
		return cmp.Or(r.ask(ctx, c), r.alignCA(ctx, c))
	case c.pair == nil:
		pair, err := kubelet.IssueCertificate(ca, r.n.Config.Registration().Name, nil, terms)
		if err != nil {
			return err
		}
		return r.install(ctx, c, pair)
	case c.isKubeconfig():
		return r.report(kubeconfig.Renew(ctx, r.files(ctx, c), ca, c.File, terms))
	}
	return r.report(pki.Renew(ctx, r.files(ctx, c), ca, c.stem(), terms))
}

// alignCA gives a kubeconfig that keeps its certificate the CA that is on the node.
func (r *renewal) alignCA(ctx context.Context, c *nodeCert) error {
	if !c.isKubeconfig() || c.pair == nil || !r.chosen(c) && !r.named(c.issuer) && !c.issuer.extended {
		return nil
	}
	return r.report(kubeconfig.Install(ctx, r.files(ctx, c), c.issuer.ca, c.File, c.pair))
}

// install puts in a certificate that was issued elsewhere.
func (r *renewal) install(ctx context.Context, c *nodeCert, pair *pki.Pair) (err error) {
	switch {
	case c.Name == kubeconfig.KubeletFile:
		if err = restart.Owe(ctx, r.n, restart.Kubelet); err == nil {
			err = r.report(kubelet.InstallCertificate(ctx, r.n.Host.Files, c.issuer.ca, pair))
		}
	case c.isKubeconfig():
		err = r.report(kubeconfig.Install(ctx, r.files(ctx, c), c.issuer.ca, c.File, pair))
	default:
		err = r.report(store.Put(ctx, r.files(ctx, c), c.File, pki.EncodeCertificates(pair.Certificates()...), store.Public))
	}
	if err == nil {
		c.Cert, c.pair = pair.Cert, pair
	}
	return err
}

func (r *renewal) renewKubeletServing(ctx context.Context, c *nodeCert) error {
	switch {
	case !r.wanted(c):
	case c.Rotating:
		r.n.Warn(`%s is not renewed: the kubelet asks for it by itself, and "approve-serving" on a control plane approves that`, c.Name)
	case c.External:
		r.n.Warn("%s is not renewed: have %q issue %s again", c.Name, c.Cert.Issuer.CommonName, c.File)
	default:
		return r.report(kubelet.RenewSelfSigned(ctx, r.files(ctx, c), r.kubelet.CertDir, r.terms(c)))
	}
	return nil
}

func (r *renewal) report(change store.Change, err error) error {
	// One line for all files says more than each file's date.
	if change.Action == store.Updated {
		change.Reason = ""
	}
	r.n.Report(change)
	return err
}

// files returns the node's files, such that a change to them is owed the
// restarts that a change to c calls for.
func (r *renewal) files(ctx context.Context, c *nodeCert) store.Store {
	return owingFiles{r.n.Host.Files, func() error {
		var programs []staticpod.Component
		for _, program := range c.readers {
			if program == restart.Kubelet || r.runs(ctx, program) {
				programs = append(programs, program)
			}
		}
		// With a bad certificate it may have crashed, or keep connections that were made with it.
		ofAPIServer := slices.Contains([]string{pki.APIServer, pki.APIServerKubeletClient, pki.APIServerEtcdClient, pki.FrontProxyClient}, c.Name)
		if r.n.Config.IsControlPlane() && (ofAPIServer && c.Err != nil || c.Name == pki.APIServer && r.outlivesLoopback(ctx, c)) {
			programs = append(programs, staticpod.APIServer)
		}
		if len(programs) == 0 {
			return nil
		}
		return restart.Owe(ctx, r.n, programs...)
	}}
}

// outlivesLoopback reports whether the running API server would lose its
// loopback certificate before the next renewal is due.
func (r *renewal) outlivesLoopback(ctx context.Context, c *nodeCert) bool {
	runtime, err := r.n.Runtime()
	if err != nil {
		return false
	}
	pods, _ := runtime.Pods(ctx, metav1.NamespaceSystem)
	terms := r.terms(c)
	// A longer validity is no reason to restart a server that has just started.
	terms.Validity, terms.Before = min(cmp.Or(terms.Validity, pki.DefaultValidity), loopbackLifetime), r.opts.Before
	next := *c.Cert
	next.NotAfter = r.now().Add(terms.Validity)
	return slices.ContainsFunc(pods, func(pod cri.Pod) bool {
		return slices.ContainsFunc(pod.Containers, func(container cri.Container) bool {
			return container.Name == string(staticpod.APIServer) && container.State == cri.Running &&
				container.Created.Add(loopbackLifetime).Before(terms.DueAt(&next))
		})
	})
}

// owingFiles notes a restart just before the write that calls for it, so that
// a kill loses none, and a file that stays as it is causes none.
type owingFiles struct {
	store.Store
	owe func() error
}

func (o owingFiles) Locate(name string) string { return store.Locate(o.Store, name) }

func (o owingFiles) Write(ctx context.Context, name string, data []byte, mode fs.FileMode) error {
	if err := o.owe(); err != nil {
		return err
	}
	return o.Store.Write(ctx, name, data, mode)
}
