package discovery

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/rbac"
	"github.com/kubeboot/kubeboot/internal/yamldoc"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

// The names of what [Objects] returns.
const (
	Namespace     = metav1.NamespacePublic
	ConfigMapName = bootstrapapi.ConfigMapClusterInfo
	// KubeconfigKey holds the address and the CA.
	KubeconfigKey = bootstrapapi.KubeConfigKey
	// SignaturePrefix and a token's id make the key of its signature.
	SignaturePrefix = bootstrapapi.JWSSignatureKeyPrefix
	// RoleName names the Role and RoleBinding that let anyone read cluster-info.
	RoleName = "kubeadm:bootstrap-signer-clusterinfo"
)

// Cluster is what discovery finds. It is safe to print.
type Cluster struct {
	// Endpoint is the address that the cluster publishes, which need not be the
	// one that was dialled.
	Endpoint endpoint.Endpoint
	// CA holds the certificates to trust: more than one during a CA rotation.
	CA []*x509.Certificate
	// Kubeconfig has the endpoint, the CA and the joiner's credentials, ready
	// to be the kubelet's bootstrap kubeconfig. It is nil from [Read].
	Kubeconfig *kubeconfig.Config
}

// Pins returns a pin for each key among the CA's certificates.
func (c *Cluster) Pins() []pki.Pin { return pki.PinsOf(c.CA...) }

// Objects returns the cluster-info ConfigMap, signed for the given tokens,
// followed by the Role and RoleBinding that let anyone read it.
func Objects(server endpoint.Endpoint, ca []*x509.Certificate, tokens ...token.Token) ([]upsert.Object, error) {
	info, err := newClusterInfo(server, ca)
	if err != nil {
		return nil, err
	}
	for _, t := range tokens {
		if t.IsZero() {
			return nil, invalid("a token is not set")
		}
		addSignature(info, t)
	}
	return append([]upsert.Object{info}, access()...), nil
}

func access() []upsert.Object {
	return rbac.AllowGet(Namespace, RoleName, "configmaps", ConfigMapName,
		rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: "system:anonymous"})
}

func newClusterInfo(server endpoint.Endpoint, ca []*x509.Certificate) (*corev1.ConfigMap, error) {
	config, err := kubeconfig.ForCluster(server, ca)
	if err != nil {
		return nil, invalid("cluster-info: %w", err)
	}
	content, err := config.Marshal()
	if err != nil {
		return nil, err
	}
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: ConfigMapName},
		Data:       map[string]string{KubeconfigKey: string(content)},
	}, nil
}

// Sign returns t's signature of cluster-info's kubeconfig: the detached JWS
// that the controller manager would write, to the byte.
func Sign(content string, t token.Token) string {
	encode := base64.RawURLEncoding.EncodeToString
	id, secret, _ := strings.Cut(t.Reveal(), ".")
	header := encode([]byte(`{"alg":"HS256","kid":"` + id + `"}`))
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(header + "." + encode([]byte(content))))
	return header + ".." + encode(mac.Sum(nil))
}

func addSignature(info *corev1.ConfigMap, t token.Token) {
	info.Data[SignaturePrefix+t.ID()] = Sign(info.Data[KubeconfigKey], t)
}

// parse takes the address and the embedded CA from cluster-info, and nothing
// else: a path, proxy or user in it must have no effect on the joiner.
func parse(info *corev1.ConfigMap) (*Cluster, error) {
	if info.Data[KubeconfigKey] == "" {
		return nil, invalid("cluster-info has no key %q", KubeconfigKey)
	}
	var config struct {
		Clusters []struct {
			Cluster struct {
				Server string `json:"server"`
				CA     []byte `json:"certificate-authority-data"`
			} `json:"cluster"`
		} `json:"clusters"`
	}
	document, err := yamldoc.One([]byte(info.Data[KubeconfigKey]))
	if err == nil {
		_, err = yamldoc.DecodeKnown(document, &config)
	}
	if err != nil {
		return nil, invalid("cluster-info's kubeconfig: %w", err)
	}
	if len(config.Clusters) != 1 {
		return nil, invalid("cluster-info's kubeconfig holds %d clusters, not one", len(config.Clusters))
	}
	var cluster Cluster
	if cluster.Endpoint, err = endpoint.Parse(config.Clusters[0].Cluster.Server); err != nil {
		return nil, invalid("cluster-info's server: %w", err)
	}
	if cluster.CA, err = pki.ParseCertificates(config.Clusters[0].Cluster.CA); err != nil {
		return nil, invalid("cluster-info's certificate-authority-data: %w", err)
	}
	return &cluster, nil
}

func (c *Cluster) equal(other *Cluster) bool {
	return c.Endpoint == other.Endpoint && slices.EqualFunc(c.CA, other.CA, (*x509.Certificate).Equal)
}
