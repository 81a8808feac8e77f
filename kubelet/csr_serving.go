package kubelet

import (
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"fmt"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/pki"
)

// RequestServingCertificate asks for a successor to a kubelet's serving
// certificate, with its names and another key, and waits as [RequestCertificate]
// does. The client must be the node's. Nothing in Kubernetes approves such a
// request: see package serving. A later call with the same key finds the same one.
func RequestServingCertificate(ctx context.Context, client kubernetes.Interface, old *x509.Certificate, key crypto.Signer) (*Credential, error) {
	request, err := pki.RenewalCSR(&pki.Pair{Cert: old, Key: key})
	if err != nil {
		return nil, err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	csr := &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("serving-csr-%.12x", sha256.Sum256(public))},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    request,
			SignerName: certificatesv1.KubeletServingSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth},
		},
	}
	if _, isRSA := key.Public().(*rsa.PublicKey); isRSA {
		csr.Spec.Usages = append(csr.Spec.Usages, certificatesv1.UsageKeyEncipherment)
	}
	issued, err := retry.Value(ctx, func(ctx context.Context) ([]byte, error) {
		return submit(ctx, client.CertificatesV1().CertificateSigningRequests(), csr)
	})
	if err != nil {
		return nil, fmt.Errorf("CertificateSigningRequest %s: %w", csr.Name, err)
	}
	return newCredential(issued, key)
}
