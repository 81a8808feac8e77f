package rotation

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/internal/paging"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

// authenticationConfigMap tells the scheduler and aggregated API servers which CAs to trust.
const authenticationConfigMap = "extension-apiserver-authentication"

// Publish makes cluster-info, if the cluster has it, offer what the stage
// trusts, signed for every live token. [Proceed] calls it.
func Publish(ctx context.Context, client kubernetes.Interface, s State) (store.Changes, error) {
	if s.Root != ClusterCA {
		return nil, nil
	}
	info, err := discovery.Read(ctx, client)
	if errors.Is(err, discovery.ErrNotPublished) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	have := BundleOf(info.CA...)
	if want := s.Bundle(have); s.Concerns(have) && !want.Same(have) {
		return discovery.Publish(ctx, client, info.Endpoint, want.Certificates())
	}
	return nil, nil
}

// staleRootCAs names the copies of the CA that the controller manager has yet to bring in line.
func (p *pass) staleRootCAs(ctx context.Context) ([]Obstacle, error) {
	if p.State.Root != ClusterCA {
		return nil, nil
	}
	stale, err := paging.Collect(ctx, p.client.CoreV1().ConfigMaps(metav1.NamespaceAll).List, metav1.ListOptions{FieldSelector: "metadata.name=" + rootCAConfigMap},
		func(configMap *corev1.ConfigMap) (Obstacle, bool) {
			have, _ := ParseBundle(ClusterCA, []byte(configMap.Data[corev1.ServiceAccountRootCAKey]))
			return Obstacle{"ConfigMap " + configMap.Namespace + "/" + configMap.Name, "the controller manager has yet to update it", true},
				configMap.DeletionTimestamp == nil && !p.State.Bundle(have).Same(have)
		})
	if err != nil {
		return nil, fmt.Errorf("list the ConfigMaps %s: %w", rootCAConfigMap, err)
	}
	return stale, nil
}

// AlignAuthentication makes the ConfigMap extension-apiserver-authentication
// trust what the stage does. API servers add their CAs to it, and never take one
// away. [Proceed] calls it once they have all finished, so that none adds it back.
func AlignAuthentication(ctx context.Context, client kubernetes.Interface, s State) (store.Changes, error) {
	entry, listed := map[Root]string{ClusterCA: "client-ca-file", FrontProxyCA: "requestheader-client-ca-file"}[s.Root]
	if !listed {
		return nil, nil
	}
	_, change, err := upsert.Edit(ctx, client.CoreV1().ConfigMaps(metav1.NamespaceSystem), authenticationConfigMap, func(live *corev1.ConfigMap) error {
		have, _ := ParseBundle(s.Root, []byte(live.Data[entry]))
		want := s.Bundle(have)
		if !s.Concerns(have) || want.Same(have) {
			return nil
		}
		data, err := want.Marshal()
		live.Data[entry] = string(data)
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return store.Changes{change}, err
}

// refreshUpload keeps a control plane from joining with keys that are two stages old.
func (p *pass) refreshUpload(ctx context.Context) error {
	_, err := retry.Value(ctx, func(ctx context.Context) (*corev1.Secret, error) {
		return p.client.CoreV1().Secrets(certshare.Namespace).Get(ctx, certshare.SecretName, metav1.GetOptions{})
	})
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("read Secret %s/%s: %w", certshare.Namespace, certshare.SecretName, err)
	case p.opts.Upload != nil:
		return p.did(p.opts.Upload(ctx))
	}
	change, err := deleteSecret(ctx, p.client, certshare.SecretName)
	change.Reason = "it is out of date; upload again before a control plane joins"
	p.report(change)
	return err
}
