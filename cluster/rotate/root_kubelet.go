package rotate

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"time"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/rotation"
	"github.com/kubeboot/kubeboot/store"
)

const (
	// approvalTimeout is time enough for an approver that is running. A person takes longer.
	approvalTimeout = 10 * time.Second
	callTimeout     = 5 * time.Second
)

// followKubelet makes kubelet.conf name the certificate that a rotating kubelet
// prefers to it, so that the one that is reissued is the one in use.
func (d *draft) followKubelet(ctx context.Context) error {
	settings, err := kubelet.ReadSettings(ctx, d.files)
	if err != nil || !settings.RotateCertificates || d.state.Stage != rotation.Reissue {
		return err
	}
	_, err = kubelet.UseRotatingCertificate(ctx, d.files, settings.CertDir)
	return err
}

// callKubelet has the API server notice its new certificate for kubelets. It
// does so in the middle of a call, which fails, and that should not be a user's.
func (v *visit) callKubelet(ctx context.Context) {
	if v.Config.IsControlPlane() && v.state.Root == rotation.ClusterCA && v.state.Stage == rotation.Reissue {
		_ = v.Wait(ctx, callTimeout, func(ctx context.Context) error {
			return v.client.CoreV1().RESTClient().Get().Resource("nodes").Name(v.name()).SubResource("proxy").Suffix("healthz").Do(ctx).Error()
		})
	}
}

// checkIssued refuses an answer from a controller manager that still has the other key.
func (d *draft) checkIssued(credential *kubelet.Credential, usage pki.Usage) error {
	// Whether it has begun is for the servers' clocks to say.
	start := func() time.Time { return credential.Cert.NotBefore.Add(pki.Backdate) }
	signer := &pki.CA{Cert: d.state.Signer().Certificate()}
	if err := signer.Check(&credential.Pair, pki.Request{Usage: usage, Now: start}); err != nil {
		return &cluster.WaitingError{Reason: fmt.Sprintf("to sign with %s, which the controller manager takes up within a minute: %v", d.state.Signer(), err)}
	}
	return nil
}

// requestClientCertificate has the cluster sign a worker's next certificate. Its key never leaves the node.
func (d *draft) requestClientCertificate(ctx context.Context, ca *pki.CA) error {
	return d.Do(ctx, "request a client certificate for the kubelet", func(ctx context.Context) error {
		credential, err := kubelet.RequestCertificate(ctx, d.client, d.name(), kubelet.CertificateOptions{})
		if err == nil {
			err = d.checkIssued(credential, pki.ClientAuth)
		}
		if err == nil {
			_, err = kubelet.InstallCertificate(ctx, d.files, ca, &credential.Pair)
		}
		return err
	})
}

// servingCertificate replaces the one that a kubelet got from the cluster. The
// old one serves until then. A kubelet's self-signed one is none of the CA's.
func (d *draft) servingCertificate(ctx context.Context) error {
	settings, err := kubelet.ReadSettings(ctx, d.files)
	if err != nil || d.state.Root != rotation.ClusterCA || !settings.ServerTLSBootstrap {
		return err
	}
	file := path.Join(settings.CertDir, kubelet.CurrentServingCertificate)
	old, err := readBundle(ctx, d.files, d.state.Root, file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil || !d.state.Replaces(old[0].Certificate()) {
		return err
	}
	install := func(pair *pki.Pair, err error) error {
		if err != nil {
			return err
		}
		data, err := (&kubelet.Credential{Pair: *pair}).PEM()
		if err != nil {
			return err
		}
		d.restart(restart.Kubelet)
		return d.files.Write(ctx, file, data, store.Private)
	}
	if !d.ca.External() {
		return install(d.ca.Reissue(&pki.Pair{Cert: old[0].Certificate()}, d.renewal))
	}
	return d.Do(ctx, "request a serving certificate for the kubelet", func(ctx context.Context) error {
		return install(d.requestServingCertificate(ctx, old[0].Certificate()))
	})
}

func (d *draft) requestServingCertificate(ctx context.Context, old *x509.Certificate) (*pki.Pair, error) {
	key, err := d.servingKey(ctx)
	if err != nil {
		return nil, err
	}
	brief, cancel := context.WithTimeout(ctx, approvalTimeout)
	defer cancel()
	credential, err := kubelet.RequestServingCertificate(brief, d.client, old, key)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return nil, &cluster.WaitingError{Reason: "to approve the serving certificate that " + d.name() + " has requested"}
	}
	if err == nil {
		err = d.checkIssued(credential, pki.ServerAuth)
	} else if !errors.Is(err, kubelet.ErrDenied) {
		return nil, err
	}
	// The request has its answer, so a further one needs another key.
	if err := errors.Join(err, editJournal(ctx, d.Node, func(j *journal) { j.ServingKey = nil })); err != nil {
		return nil, err
	}
	return &credential.Pair, nil
}

func (d *draft) servingKey(ctx context.Context) (crypto.Signer, error) {
	j, err := readJournal(ctx, d.Node)
	if err != nil {
		return nil, err
	}
	if len(j.ServingKey) > 0 {
		return pki.ParseKey(j.ServingKey)
	}
	key, err := pki.GenerateKey(pki.ECDSAP256)
	if err != nil {
		return nil, err
	}
	data, err := pki.EncodeKey(key)
	if err != nil {
		return nil, err
	}
	return key, editJournal(ctx, d.Node, func(j *journal) { j.ServingKey = data })
}
