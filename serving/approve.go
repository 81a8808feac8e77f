package serving

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/internal/paging"
	"github.com/kubeboot/kubeboot/internal/retry"
)

const (
	servingRequests = "spec.signerName=" + certificatesv1.KubeletServingSignerName
	// lookAgain is how soon Run judges refused requests again, since the cluster may have changed.
	lookAgain = 30 * time.Second
	// approvalsAtOnce lets etcd commit several approvals together, and leaves room for other clients.
	approvalsAtOnce = 8
)

// Decision is the fate of one pending request.
type Decision struct {
	// Request is the name of the CertificateSigningRequest.
	Request string
	// Requester is the node that sent it, or else the user.
	Requester string
	// Err is why it stays pending, or nil if it was approved.
	Err error
	// Superseded marks a refused request whose node has a later one that is approved.
	Superseded bool
}

// String reads like "csr-8x2kq of node1 approved".
func (d Decision) String() string {
	if d.Err != nil {
		return fmt.Sprintf("%s of %s stays pending: %v", d.Request, d.Requester, d.Err)
	}
	return fmt.Sprintf("%s of %s approved", d.Request, d.Requester)
}

// Approve approves each pending serving request that passes [Check]. The client
// needs to read what [Observe] does, and the right to approve for the signer
// kubernetes.io/kubelet-serving.
func Approve(ctx context.Context, client kubernetes.Interface, policy Policy) ([]Decision, error) {
	decisions, _, err := approve(ctx, client, policy)
	return decisions, err
}

func approve(ctx context.Context, client kubernetes.Interface, policy Policy) (decisions []Decision, version string, err error) {
	rules, err := policy.compile()
	if err != nil {
		return nil, "", err
	}
	requests, version, err := listRequests(ctx, client)
	if err != nil || !slices.ContainsFunc(requests, pending) {
		return nil, version, err
	}
	cluster, err := Observe(ctx, client)
	if err != nil {
		return nil, "", err
	}
	cluster.Services = slices.Concat(cluster.Services, policy.Services)
	judge := newJudge(rules, cluster)

	refusals, approved := make([]error, len(requests)), make([]bool, len(requests))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(approvalsAtOnce)
	for i, csr := range requests {
		if !pending(csr) {
			approved[i] = has(csr, certificatesv1.CertificateApproved)
			continue
		}
		group.Go(func() (err error) {
			if groupCtx.Err() != nil {
				return retry.Ended(groupCtx)
			}
			if refusals[i] = judge.check(csr); refusals[i] != nil {
				return nil
			}
			// Another's failure does not cut this short, or an approval might go unreported.
			if approved[i], err = markApproved(ctx, client, csr); err != nil {
				return fmt.Errorf("approve %s of %s: %w", csr.Name, requester(csr), err)
			}
			return nil
		})
	}
	err = group.Wait()

	served := map[string]bool{}
	for i, csr := range requests {
		user := csr.Spec.Username
		if pending(csr) && (approved[i] || refusals[i] != nil) {
			decisions = append(decisions, Decision{Request: csr.Name, Requester: requester(csr), Err: refusals[i], Superseded: !approved[i] && served[user]})
		}
		served[user] = served[user] || approved[i]
	}
	return decisions, version, err
}

// listRequests returns the serving requests, latest first, and the version to watch from.
func listRequests(ctx context.Context, client kubernetes.Interface) (_ []*certificatesv1.CertificateSigningRequest, version string, _ error) {
	list := func(ctx context.Context, opts metav1.ListOptions) (*certificatesv1.CertificateSigningRequestList, error) {
		page, err := client.CertificatesV1().CertificateSigningRequests().List(ctx, opts)
		if err == nil {
			version = page.ResourceVersion
		}
		return page, err
	}
	requests, err := paging.Collect(ctx, list, metav1.ListOptions{FieldSelector: servingRequests},
		func(csr *certificatesv1.CertificateSigningRequest) (*certificatesv1.CertificateSigningRequest, bool) {
			return csr, true
		})
	if err != nil {
		return nil, "", fmt.Errorf("list the kubelets' requests: %w", err)
	}
	slices.SortStableFunc(requests, func(a, b *certificatesv1.CertificateSigningRequest) int {
		return b.CreationTimestamp.Compare(a.CreationTimestamp.Time)
	})
	return requests, version, nil
}

func requester(csr *certificatesv1.CertificateSigningRequest) string {
	return strings.TrimPrefix(csr.Spec.Username, nodeUserPrefix)
}

func has(csr *certificatesv1.CertificateSigningRequest, kinds ...certificatesv1.RequestConditionType) bool {
	return slices.ContainsFunc(csr.Status.Conditions, func(c certificatesv1.CertificateSigningRequestCondition) bool {
		return slices.Contains(kinds, c.Type)
	})
}

func pending(csr *certificatesv1.CertificateSigningRequest) bool {
	return csr.Spec.SignerName == certificatesv1.KubeletServingSignerName &&
		!has(csr, certificatesv1.CertificateApproved, certificatesv1.CertificateDenied, certificatesv1.CertificateFailed)
}

// markApproved approves the request that was checked, and not another that has
// since taken its name. It returns false if that one is gone, or was denied.
func markApproved(ctx context.Context, client kubernetes.Interface, checked *certificatesv1.CertificateSigningRequest) (bool, error) {
	requests := client.CertificatesV1().CertificateSigningRequests()
	first := true
	approved, err := retry.Value(ctx, func(ctx context.Context) (_ bool, err error) {
		// The server refuses this copy if the request has changed since it was listed.
		live := checked.DeepCopy()
		if !first {
			if live, err = requests.Get(ctx, checked.Name, metav1.GetOptions{}); err != nil || live.UID != checked.UID {
				return false, err
			}
		}
		first = false
		if !pending(live) {
			return has(live, certificatesv1.CertificateApproved), nil
		}
		live.Status.Conditions = append(live.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
			Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue,
			Reason: "NamesVouchedFor", Message: "The approver's policy gives every name and address to the requesting node.",
		})
		_, err = requests.UpdateApproval(ctx, live.Name, live, metav1.UpdateOptions{})
		return err == nil, err
	})
	return approved, unlessNotFound(err)
}

// Run calls [Approve] whenever a request arrives, and reports each decision
// once. It outlasts outages, and returns when ctx ends or a call is refused.
func Run(ctx context.Context, client kubernetes.Interface, policy Policy, report func(Decision)) error {
	var told map[string]bool
	for {
		decisions, version, err := approve(ctx, client, policy)
		now := map[string]bool{}
		for _, decision := range decisions {
			if now[decision.String()] = true; report != nil && !told[decision.String()] {
				report(decision)
			}
		}
		if told = now; err == nil {
			err = awaitRequest(ctx, client, version)
		}
		if ctx.Err() != nil {
			return retry.Ended(ctx)
		}
		if err != nil && !retry.Temporary(err) {
			return err
		}
	}
}

// awaitRequest returns when there is a reason to look again.
func awaitRequest(ctx context.Context, client kubernetes.Interface, version string) error {
	ctx, cancel := context.WithTimeout(ctx, lookAgain)
	defer cancel()
	watcher, err := retry.Value(ctx, func(context.Context) (watch.Interface, error) {
		return client.CertificatesV1().CertificateSigningRequests().Watch(ctx, metav1.ListOptions{FieldSelector: servingRequests, ResourceVersion: version})
	})
	if retry.Over(ctx) || apierrors.IsResourceExpired(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("watch the kubelets' requests: %w", err)
	}
	defer watcher.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case event, open := <-watcher.ResultChan():
			if !open || event.Type == watch.Added || event.Type == watch.Error {
				return nil
			}
		}
	}
}
