package main

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/wait"
)

func (w *world) patch(t testing.TB, tenant *Tenant, spec string) error {
	return w.admin.Patch(t.Context(), tenant, client.RawPatch(types.MergePatchType, []byte(`{"spec": `+spec+`}`)))
}

// settle waits until the operator's cache has caught up, and a reconcile needs no request.
func (w *world) settle(t testing.TB, o operator, tenant *Tenant) (next time.Duration) {
	t.Helper()
	eventually(t, func(ctx context.Context) error {
		if err := w.runPods(t, tenant); err != nil {
			return wait.Fatal(err)
		}
		w.requests.Store(0)
		result, err := o.reconcile(ctx, tenant)
		if next = result.RequeueAfter; err == nil && w.requests.Load() > 0 {
			return fmt.Errorf("a reconcile made %d requests", w.requests.Load())
		}
		return err
	})
	return next
}

func TestTheLifeOfATenant(t *testing.T) {
	w := newWorld(t, staticpod.APIServer)
	first := w.startOperator(t)
	<-first.elected
	second, tenant := w.startOperator(t), w.create(t)
	step := func(name string, test func(*testing.T)) { require.True(t, t.Run(name, test)) }
	// invitation checks that the join Secret works, as kubeadm would use it.
	invitation := func(t *testing.T) token.Token {
		data := w.secret(t, tenant.Status.JoinSecret).Data
		bearer, err := token.Parse(string(data["token"]))
		require.NoError(t, err)
		words := strings.Fields(string(data["command"]))
		require.Equal(t, []string{"kubeadm", "join", tenant.Spec.Endpoint, "--token", bearer.Reveal(), "--discovery-token-ca-cert-hash"}, words[:6])
		pin, err := pki.ParsePin(words[6])
		require.NoError(t, err)
		_, err = discovery.Fetch(t.Context(), endpoint.MustParse(words[2]), bearer, discovery.Options{Pins: []pki.Pin{pin}})
		require.NoError(t, err)
		return bearer
	}
	generations := func(t *testing.T) (all []int64) {
		for _, d := range w.deployments(t, tenant) {
			all = append(all, d.Generation)
		}
		return all
	}

	step("it becomes a control plane that nodes can join", func(t *testing.T) {
		w.await(t, tenant, "Done")
		for _, condition := range []string{certificatesReady, controlPlaneReady} {
			assert.True(t, meta.IsStatusConditionTrue(tenant.Status.Conditions, condition), condition)
		}
		for _, name := range []string{"kubeadm-config", "kubelet-config", "coredns", "kube-proxy"} {
			_, err := w.inside(t, tenant).CoreV1().ConfigMaps("kube-system").Get(t.Context(), name, metav1.GetOptions{})
			assert.NoError(t, err)
		}
		secret := invitation(t).Reveal()[7:]
		assert.NotContains(t, fmt.Sprint(tenant), secret)
		assert.NotContains(t, logged.last(1000), secret)
		assert.NotZero(t, random.reads.Load(), "making keys is counted")
	})

	step("with nothing to do, a reconcile makes no request and no key", func(t *testing.T) {
		assert.InDelta(t, 12, w.settle(t, first, tenant).Hours(), 1, "the token is due first")
		// The tenant is not asked either, or this would time out.
		api := w.running["blue-kube-apiserver"]
		api.Stop()
		delete(w.running, "blue-kube-apiserver")
		random.reads.Store(0)
		for range 10 {
			_, err := first.reconcile(t.Context(), tenant)
			require.NoError(t, err)
		}
		assert.Zero(t, w.requests.Load())
		assert.Zero(t, random.reads.Load())
	})

	step("the second replica takes over only when the first stops", func(t *testing.T) {
		select {
		case <-second.elected:
			t.Fatal("there are two leaders")
		default:
		}
		first.stop()
		<-second.elected
		require.NoError(t, w.runPods(t, tenant))
		require.NoError(t, wait.APIServer(t.Context(), endpoint.MustParse(tenant.Spec.Endpoint), wait.Options{}))
		w.settle(t, second, tenant)
		assert.Equal(t, []int64{1, 1, 1, 1}, generations(t))
	})

	step("the token is replaced before it expires", func(t *testing.T) {
		old := invitation(t)
		w.ahead.Store(int64(13 * time.Hour))
		w.settle(t, second, tenant)
		assert.NotEqual(t, old.ID(), invitation(t).ID())
		_, err := token.Get(t.Context(), w.inside(t, tenant), old.ID())
		assert.NoError(t, err, "whoever holds the old one can still join")
		assert.Equal(t, []int64{1, 1, 1, 1}, generations(t))
		w.ahead.Store(0)
	})

	step("certificates renew on time, and the roll keeps etcd's data", func(t *testing.T) {
		identity := func() types.UID {
			system, err := w.inside(t, tenant).CoreV1().Namespaces().Get(t.Context(), "kube-system", metav1.GetOptions{})
			require.NoError(t, err)
			return system.UID
		}
		before, ca, admin := identity(), w.secret(t, "blue-ca").Data, w.secret(t, "blue-kubeconfig").Data
		// A validity whose last third begins in five seconds. Only the operator's own timer can notice.
		serving, err := pki.ParseCertificates(w.secret(t, "blue-certs").Data["apiserver.crt"])
		require.NoError(t, err)
		due := time.Now().Add(5 * time.Second)
		validity := fmt.Sprintf("certificateValidityPeriod: %s\n", 3*serving[0].NotAfter.Sub(due))
		require.NoError(t, w.patch(t, tenant, fmt.Sprintf(`{"kubeadm": %q}`, tenant.Spec.Kubeadm+validity)))
		eventually(t, func(context.Context) error {
			if err := w.runPods(t, tenant); err != nil {
				return wait.Fatal(err)
			}
			if all := generations(t); slices.Contains(all, 1) || reflect.DeepEqual(admin, w.secret(t, "blue-kubeconfig").Data) {
				return fmt.Errorf("the generations are %v", all)
			}
			return nil
		})
		w.settle(t, second, tenant)
		w.await(t, tenant, "Done")
		renewed, err := pki.ParseCertificates(w.secret(t, "blue-certs").Data["apiserver.crt"])
		require.NoError(t, err)
		assert.False(t, renewed[0].NotBefore.Add(pki.Backdate+time.Second).Before(due), "it was not due yet")
		assert.Equal(t, ca, w.secret(t, "blue-ca").Data)
		require.NoError(t, wait.APIServer(t.Context(), endpoint.MustParse(tenant.Spec.Endpoint), wait.Options{}))
		assert.Equal(t, before, identity())
	})

	step("a lost signing key is reported and not replaced", func(t *testing.T) {
		backup := w.secret(t, "blue-sa")
		require.NoError(t, w.admin.Delete(t.Context(), backup))
		assert.Contains(t, w.await(t, tenant, "Failed").Message, "Secret tenants/blue-sa")
		backup.ResourceVersion = ""
		require.NoError(t, w.admin.Create(t.Context(), backup))
		w.await(t, tenant, "Done")
	})

	step("a bad spec is refused or reported", func(t *testing.T) {
		assert.ErrorContains(t, w.patch(t, tenant, `{"version": "v1.36.0"}`), "go up by one")
		assert.ErrorContains(t, w.patch(t, tenant, `{"endpoint": "127.0.0.1:1"}`), "cannot change")
		require.NoError(t, w.patch(t, tenant, fmt.Sprintf(`{"kubeadm": %q}`, tenant.Spec.Kubeadm+"netwrking: {}")))
		assert.Contains(t, w.await(t, tenant, "Failed").Message, "netwrking")
	})
}

func TestDeletingATenantLeavesNothing(t *testing.T) {
	w := newWorld(t, staticpod.ControllerManager)
	// The garbage collector looks for new kinds only twice a minute, and when it starts.
	w.Process(staticpod.ControllerManager).Stop()
	require.NoError(t, w.StartComponents(t.Context(), staticpod.ControllerManager))
	w.startOperator(t)
	tenant := w.create(t)
	// each waits until there are objects of the tenant's of every kind, or of none.
	each := func(wanted bool) {
		eventually(t, func(ctx context.Context) error {
			for _, list := range []client.ObjectList{&corev1.SecretList{}, &corev1.ServiceList{}, &corev1.PersistentVolumeClaimList{}, &appsv1.DeploymentList{}, &corev1.PodList{}} {
				var names []string
				require.NoError(t, w.admin.List(ctx, list, client.InNamespace(namespace)))
				require.NoError(t, meta.EachListItem(list, func(item runtime.Object) error {
					if name := item.(client.Object).GetName(); strings.HasPrefix(name, tenant.Name) {
						names = append(names, name)
					}
					return nil
				}))
				if len(names) > 0 != wanted {
					return fmt.Errorf("%T has %q", list, names)
				}
			}
			return nil
		})
	}
	each(true)
	require.NoError(t, w.admin.Delete(t.Context(), tenant))
	each(false)
}
