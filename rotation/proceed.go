package rotation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/paging"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

// Acknowledge records that a node has finished the stage of s: its files match,
// and its programs have read them. A control plane gives the hosts of its API
// server and its etcd member, and needs an administrator's client. A worker
// gives none, and may use its kubelet's.
func Acknowledge(ctx context.Context, client kubernetes.Interface, s State, node string, hosts ...endpoint.Host) (store.Change, error) {
	if len(hosts) == 0 {
		_, change, err := upsert.Edit(ctx, client.CoreV1().Nodes(), node, func(live *corev1.Node) error {
			metav1.SetMetaDataAnnotation(&live.ObjectMeta, StepAnnotation, s.Step())
			return nil
		})
		return change, err
	}
	uid, err := retry.Value(ctx, func(ctx context.Context) (types.UID, error) {
		live, err := client.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		return live.UID, nil
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return store.Change{}, fmt.Errorf("read Node %s: %w", node, err)
	}
	_, change, err := Edit(ctx, client, s, func(latest *State) error {
		latest.Acknowledge(node, Acknowledgement{UID: uid, Step: s.Step(), Hosts: hosts})
		return nil
	})
	return change, err
}

// Options adjusts [Proceed]. The zero value restarts nothing of the user's, and loses nothing.
type Options struct {
	// RestartPods rolls the Deployments, DaemonSets and StatefulSets whose pods
	// would otherwise be waited for. kube-proxy and CoreDNS always are.
	RestartPods bool
	// AcceptTokenLoss goes on although Secrets hold tokens of the old key.
	AcceptTokenLoss bool
	// EtcdHosts are those of etcd's members, for a rotation of its CA. A member
	// may outlive its Node.
	EtcdHosts []endpoint.Host
	// Upload replaces the shared certificates, as [certshare.Upload] does. It is
	// called at the end of each stage if the cluster has some. Nil deletes them.
	Upload func(context.Context) (store.Changes, error) `json:"-"`
}

// Progress is the outcome of [Proceed].
type Progress struct {
	// State is the rotation as it now is.
	State State
	// Waiting is what keeps the stage from ending. It is empty if it has ended.
	Waiting []Obstacle
	Changes store.Changes
}

// Proceed does the cluster's part of the stage that s is in, and enters the next
// if nothing is in the way. It does not wait, and any number of callers may run
// it at once. In order, it:
//
//   - publishes cluster-info;
//   - looks for nodes that have not finished;
//   - sees that the cluster's own copies of the CA are in line;
//   - restarts or names older pods, and names token Secrets;
//   - renews the shared certificates and, at the very end, deletes the sealed keys.
//
// If the rotation has left that stage meanwhile, it only returns the new state.
func Proceed(ctx context.Context, client kubernetes.Interface, s State, opts Options) (Progress, error) {
	p := &pass{client: client, opts: opts, step: s.Step(), Progress: Progress{State: s}}
	err := p.run(ctx)
	if errors.Is(err, errOvertaken) {
		p.Waiting, err = nil, nil
	}
	return p.Progress, err
}

var errOvertaken = errors.New("the stage has ended")

// pass is one call of Proceed.
type pass struct {
	Progress
	client kubernetes.Interface
	opts   Options
	step   string
	census Census
}

func (p *pass) report(changes ...store.Change) {
	for _, change := range changes {
		if change.Action != "" {
			p.Changes = append(p.Changes, change)
		}
	}
}

func (p *pass) did(changes store.Changes, err error) error {
	p.report(changes...)
	return err
}

// edit changes the record while it is still in the pass's stage.
func (p *pass) edit(ctx context.Context, edit func(*State) error) error {
	overtaken := false
	latest, change, err := Edit(ctx, p.client, p.State, func(s *State) error {
		if overtaken = s.Step() != p.step || !s.UnderWay(); overtaken {
			return nil
		}
		return edit(s)
	})
	if p.State = latest; err == nil && overtaken {
		return errOvertaken
	}
	return p.did(store.Changes{change}, err)
}

func (p *pass) run(ctx context.Context) (err error) {
	for _, obstacles := range []func(context.Context) ([]Obstacle, error){p.nodes, p.staleRootCAs, p.dependants} {
		if p.Waiting, err = obstacles(ctx); err != nil || len(p.Waiting) > 0 {
			return err
		}
	}
	if err := p.did(AlignAuthentication(ctx, p.client, p.State)); err != nil {
		return err
	}
	if err := p.refreshUpload(ctx); err != nil {
		return err
	}
	// The looks above took time, in which a node may have joined.
	since := p.State.Since
	if p.Waiting, err = p.nodes(ctx); err != nil || len(p.Waiting) > 0 {
		return err
	}
	if p.State.Stage == Drop {
		if err := p.did(deleteKeys(ctx, p.client, p.State)); err != nil {
			return err
		}
	}
	return p.edit(ctx, func(s *State) error {
		if p.Waiting = s.Waiting(p.census); !s.Since.Equal(since) {
			p.Waiting = append(p.Waiting, Obstacle{"the pods", "a control plane has joined, so they are looked at again", true})
		}
		if len(p.Waiting) > 0 {
			return nil
		}
		return s.Advance(p.census)
	})
}

func (p *pass) nodes(ctx context.Context) (_ []Obstacle, err error) {
	if p.census, err = TakeCensus(ctx, p.client); err != nil {
		return nil, err
	}
	p.census.Servers = append(p.census.Servers, p.opts.EtcdHosts...)
	if err := p.edit(ctx, func(s *State) error { s.Observe(p.census); return nil }); err != nil {
		return nil, err
	}
	return p.State.Waiting(p.census), p.did(Publish(ctx, p.client, p.State))
}

// dependants returns the pods and Secrets that the next stage would break.
func (p *pass) dependants(ctx context.Context) ([]Obstacle, error) {
	if !p.State.AffectsPods() {
		return nil, nil
	}
	now, err := serverTime(ctx, p.client)
	if err != nil {
		return nil, err
	}
	if err := p.edit(ctx, func(s *State) error { s.Since = cmp.Or(s.Since, now); return nil }); err != nil {
		return nil, err
	}
	pods, err := p.oldPods(ctx, now)
	if err != nil || p.State.Root != ServiceAccount || p.opts.AcceptTokenLoss {
		return pods, err
	}
	secrets, err := paging.Collect(ctx, p.client.CoreV1().Secrets(metav1.NamespaceAll).List, metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeServiceAccountToken)},
		func(secret *corev1.Secret) (Obstacle, bool) {
			return Obstacle{
				Name:   "Secret " + secret.Namespace + "/" + secret.Name,
				Reason: "its token will be refused; make the Secret anew and hand out the new token, or accept its loss",
			}, p.State.Revokes(secret)
		})
	if err != nil {
		return nil, fmt.Errorf("list the token Secrets: %w", err)
	}
	return append(pods, secrets...), nil
}

// serverTime reads the clock that stamps pods, which the caller's need not agree with.
func serverTime(ctx context.Context, client kubernetes.Interface) (time.Time, error) {
	trial, err := retry.Value(ctx, func(ctx context.Context) (*corev1.ConfigMap, error) {
		return client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(ctx,
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: ConfigMapName + "-clock"}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	})
	if err != nil {
		return time.Time{}, fmt.Errorf("read the API server's clock: %w", err)
	}
	return cmp.Or(trial.CreationTimestamp.Time, time.Now()).UTC().Truncate(time.Second), nil
}
