package rotate_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/certshare"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/rotate"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/rotation"
	"github.com/kubeboot/kubeboot/serving"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

const (
	rootJournal = "pki/" + pki.RotationFile
	apiServer   = string(staticpod.APIServer)
	controllers = string(staticpod.ControllerManager)
)

func freshKey() rotate.RootOptions {
	return rotate.RootOptions{CertificateKey: certshare.GenerateKey()}
}

// startPods makes a Deployment, whose pod no kubelet runs, and a pod of no workload.
func (w *rootWorld) startPods() {
	ctx, labels := w.t.Context(), map[string]string{"app": "web"}
	spec := corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "web"}}}
	must(w.admin().AppsV1().Deployments("default").Create(ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels}, Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
	}}, metav1.CreateOptions{}))
	w.eventually(func(ctx context.Context) error {
		if w.webPod() == "" {
			return errors.New("the Deployment has no pod")
		}
		_, err := w.admin().CoreV1().Pods("default").Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "bare"}, Spec: spec}, metav1.CreateOptions{})
		return err
	})
}

func (w *rootWorld) webPod() string {
	for _, pod := range must(w.admin().CoreV1().Pods("default").List(w.t.Context(), metav1.ListOptions{LabelSelector: "app=web"})).Items {
		return "Pod default/" + pod.Name
	}
	return ""
}

func (w *rootWorld) authenticationEntry(entry string) string {
	return must(w.admin().CoreV1().ConfigMaps("kube-system").Get(w.t.Context(), "extension-apiserver-authentication", metav1.GetOptions{})).Data[entry]
}

func TestRootReplacesTheClusterCA(t *testing.T) {
	const root = rotation.ClusterCA
	w, ctx := newRootWorld(t, staticpod.ControllerManager), t.Context()
	cp, worker, oldCA := w.first, w.join("worker", false), w.cluster.CA
	oldAdmin, manifest := must(kubeconfig.LoadFile(ctx, w.cluster.Kubeconfig)), must(staticpod.Read(ctx, store.Sub(cp, staticpod.DefaultManifestsDir), staticpod.ControllerManager))
	must(upsert.Objects(ctx, w.admin(), token.RBAC()...))
	must(discovery.Publish(ctx, w.admin(), w.cluster.Endpoint, oldCA.Bundle()))
	must(certshare.Upload(ctx, w.admin(), w.cluster.PKI, certshare.GenerateKey(), certshare.Options{}))
	invite := must(discovery.Invite(ctx, w.admin(), token.Options{}))
	servingFile := kubelet.DefaultCertDir + "/" + kubelet.CurrentServingCertificate
	served := must(oldCA.Issue(pki.Request{CommonName: "system:node:worker", Groups: []string{token.NodesGroup}, Names: []string{"worker"}, Usage: pki.ServerAuth, KeyType: pki.ECDSAP256}))
	worker.put(servingFile, must((&kubelet.Credential{Pair: *served}).PEM()))
	// Its kubelet.conf embeds a certificate, and the kubelet has moved on to a file.
	clientFile := kubelet.DefaultCertDir + "/" + kubelet.CurrentCertificate
	worker.put(clientFile, must((&kubelet.Credential{Pair: *must(kubelet.IssueCertificate(oldCA, "worker", nil, pki.RenewOptions{}))}).PEM()))
	w.startPods()
	var opts rotate.RootOptions
	var joiner kubernetes.Interface
	step := func(name string, run func(t *testing.T)) { require.True(t, t.Run(name, run)) }
	joins := func(t *testing.T, pins ...pki.Pin) {
		found, err := discovery.Fetch(ctx, w.cluster.Endpoint, invite.Token, discovery.Options{Pins: pins})
		require.NoError(t, err)
		assert.Len(t, found.CA, len(pins))
		joiner = kubernetes.NewForConfigOrDie(must(found.Kubeconfig.REST()))
	}

	step("a dry run shows no key and changes nothing", func(t *testing.T) {
		_ = worker.waitsFor(t, root, opts)
		require.ErrorIs(t, cp.run(root, opts), rotate.ErrNeedsKey)
		before := cp.get("pki/ca.crt")
		result, err := cp.plan(root, rotate.RootOptions{OnNewKey: func(certshare.Key) error { return errors.New("asked") }}).DryRun().Run(ctx)
		require.ErrorContains(t, err, "waiting for worker")
		for _, want := range []string{"ca-signer.crt", "cluster-info", "super-admin.conf", "restart " + controllers} {
			assert.Contains(t, result.DryRun.String(), want)
		}
		assert.NotRegexp(t, "PRIVATE KEY|LS0tLS1CRUdJTi", result.DryRun.String())
		assert.Equal(t, before, cp.get("pki/ca.crt"))
		assert.True(t, w.state(root).IsZero())
	})

	step("the key is handed over before anything is written", func(t *testing.T) {
		_ = cp.waitsFor(t, root, rotate.RootOptions{OnNewKey: func(key certshare.Key) error {
			assert.True(t, w.state(root).IsZero())
			opts.CertificateKey = key
			return nil
		}}, "worker")
		assert.Equal(t, []string{controllers, "kubelet"}, cp.restarted())
		assert.NotContains(t, cp.get(rootJournal), opts.CertificateKey.Reveal())
		joins(t, w.state(root).Old.Pin(), w.state(root).New.Pin())
	})

	step("a second rotation is refused", func(t *testing.T) {
		require.ErrorIs(t, cp.run(root, freshKey()), rotation.ErrWrongKey)
		require.ErrorIs(t, cp.run(rotation.ServiceAccount, freshKey()), rotation.ErrUnderWay)
	})

	step("no node or token reads the keys or writes the state", func(t *testing.T) {
		for _, client := range []kubernetes.Interface{worker.client(kubeconfig.KubeletFile), joiner} {
			_, err := rotation.OpenKeys(ctx, client, w.state(root), opts.CertificateKey)
			assert.True(t, apierrors.IsForbidden(err), err)
			_, _, err = rotation.Edit(ctx, client, w.state(root), (*rotation.State).Abandon)
			assert.True(t, apierrors.IsForbidden(err), err)
		}
		label := fmt.Appendf(nil, `{"metadata": {"labels": {%q: null}}}`, kubelet.ControlPlaneLabel)
		_, err := cp.client(kubeconfig.KubeletFile).CoreV1().Nodes().Patch(ctx, "node", types.MergePatchType, label, metav1.PatchOptions{})
		assert.True(t, apierrors.IsForbidden(err), err)
	})

	step("older pods are named, and restarted if asked", func(t *testing.T) {
		_ = worker.waitsFor(t, root, opts, "node")
		assert.Equal(t, []string{"kubelet"}, worker.restarted())
		old := w.webPod()
		waiting := cp.waitsFor(t, root, opts, "Pod default/bare", old)
		assert.Contains(t, waiting.Details[old], "restart Deployment default/web")
		require.NoError(t, w.admin().CoreV1().Pods("default").Delete(ctx, "bare", metav1.DeleteOptions{}))
		opts.RestartPods = true
		_ = cp.waitsFor(t, root, opts, "worker")
		assert.NotEqual(t, old, w.webPod())
		assert.Equal(t, rotation.Sign, w.state(root).Stage)
		assert.Equal(t, w.state(root).New.Pin(), pki.PinOf(must(pki.LoadCertificates(ctx, w.cluster.PKI, pki.ClusterCA))[0]))
		_ = worker.waitsFor(t, root, opts, "node")
		assert.Empty(t, append(cp.restarted(), worker.restarted()...))
	})

	step("a worker asks for its certificates", func(t *testing.T) {
		_ = cp.waitsFor(t, root, opts, "worker")
		assert.Equal(t, []string{controllers, "kubelet"}, cp.restarted())
		joins(t, w.state(root).Old.Pin(), w.state(root).New.Pin())
		downloaded := new(store.Memory)
		must(certshare.Download(ctx, joiner, downloaded, opts.CertificateKey, certshare.Options{}))
		assert.True(t, w.state(root).New.Owns(must(pki.LoadKey(ctx, downloaded, pki.ClusterCA))))

		assert.Contains(t, worker.waitsFor(t, root, opts).Reason, "to approve")
		_ = cp.waitsFor(t, root, opts, "worker")
		decisions := must(serving.Approve(ctx, w.admin(), serving.Policy{Inventory: must(serving.ParseInventory([]byte("worker: [192.0.2.9]")))}))
		require.Len(t, decisions, 1)
		require.NoError(t, decisions[0].Err)
		_ = worker.waitsFor(t, root, opts, "node")
		for _, file := range []string{servingFile, clientFile} {
			assert.NoError(t, must(pki.ParseCertificates(must(worker.Read(ctx, file))))[0].CheckSignatureFrom(w.state(root).New.Certificate()))
		}
	})

	step("the old CA is refused, and all is as kubeadm has it", func(t *testing.T) {
		_ = cp.waitsFor(t, root, opts, "worker")
		require.ErrorIs(t, cp.run(root, rotate.RootOptions{Abandon: true}), rotation.ErrTooLate)
		_ = worker.waitsFor(t, root, opts, "node")
		require.NoError(t, cp.run(root, opts))
		next := w.state(root).New
		only := string(must(next.MarshalText()))
		for _, n := range []*rootNode{worker, cp} {
			for _, opts := range []rotate.RootOptions{opts, {}} {
				assert.Empty(t, must(n.plan(root, opts).Run(ctx)).Changes.Changed())
			}
			assert.Equal(t, only, n.get("pki/ca.crt")+n.get(rootJournal)+n.get("pki/"+pki.SignerCertFile))
			must(n.client(kubeconfig.KubeletFile).Discovery().ServerVersion())
		}
		assert.Equal(t, only, w.authenticationEntry("client-ca-file"))
		assert.ElementsMatch(t, staticpod.ArgsOf(manifest), staticpod.ArgsOf(must(staticpod.Read(ctx, store.Sub(cp, staticpod.DefaultManifestsDir), staticpod.ControllerManager))))
		joins(t, next.Pin())
		_, err := kubernetes.NewForConfigOrDie(must(oldAdmin.WithCA(next.Certificate()).REST())).Discovery().ServerVersion()
		assert.True(t, apierrors.IsUnauthorized(err), err)
		_, err = w.admin().CoreV1().Secrets("kube-system").Get(ctx, w.state(root).SecretName(), metav1.GetOptions{})
		assert.True(t, apierrors.IsNotFound(err), err)
	})
}

func TestRootReplacesTheServiceAccountKey(t *testing.T) {
	const root = rotation.ServiceAccount
	w, ctx, opts := newRootWorld(t, staticpod.ControllerManager), t.Context(), freshKey()
	first, second := w.first, w.join("second", true)
	secrets := w.admin().CoreV1().Secrets("default")
	var old string
	w.eventually(func(ctx context.Context) error {
		if _, err := w.admin().CoreV1().ServiceAccounts("default").Get(ctx, "default", metav1.GetOptions{}); err != nil {
			return err
		}
		secret, _, err := upsert.Mutate(ctx, secrets, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: "robot", Annotations: map[string]string{corev1.ServiceAccountNameKey: "default"}}, Type: corev1.SecretTypeServiceAccountToken,
		}, func(*corev1.Secret) error { return nil })
		if err == nil {
			if old = string(secret.Data["token"]); old == "" {
				err = errors.New("it has no token")
			}
		}
		return err
	})
	accepted := func() bool {
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: old}}
		return must(w.admin().AuthenticationV1().TokenReviews().Create(ctx, review, metav1.CreateOptions{})).Status.Authenticated
	}

	for node, image := range map[string]string{"node": "kube-apiserver:v1.34.3", "second": "kube-apiserver:v1.33.4"} {
		must(w.admin().CoreV1().Pods("kube-system").Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: apiServer + "-" + node, Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "1"}},
			Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: apiServer, Image: image}}},
		}, metav1.CreateOptions{}))
	}
	preview, _ := first.plan(root, opts).DryRun().Run(ctx)
	assert.Contains(t, fmt.Sprint(preview.Warnings), "an upgrade seems to be unfinished")

	first.writesLeft = 4 // with its turn taken and its restart owed, and before sa.pub
	require.ErrorIs(t, first.run(root, opts), errKilled)
	paid := must(store.Delete(ctx, first, kubelet.Dir+"/kubeboot-restart-v1-"+apiServer))
	require.Equal(t, store.Deleted, paid.Action, "as if another flow had restarted it")
	require.ErrorIs(t, second.run(root, rotate.RootOptions{}), rotate.ErrNeedsKey)
	assert.Contains(t, second.waitsFor(t, root, opts, "node").Reason, "restarting")
	first.writesLeft = 0
	_ = first.waitsFor(t, root, rotate.RootOptions{}, "second")
	assert.Equal(t, []string{apiServer}, first.restarted())

	must(rotation.Acknowledge(ctx, second.client(kubeconfig.KubeletFile), w.state(root), "second"))
	_ = first.waitsFor(t, root, opts, "second")
	_ = second.waitsFor(t, root, rotate.RootOptions{}, "node")
	require.NoError(t, w.admin().CoreV1().Nodes().Delete(ctx, "second", metav1.DeleteOptions{}))
	_ = first.waitsFor(t, root, opts, "Secret default/robot")
	assert.Equal(t, []string{apiServer, controllers}, first.restarted())
	assert.True(t, accepted())

	opts.AcceptTokenLoss = true
	require.NoError(t, first.run(root, opts))
	assert.Equal(t, []string{apiServer}, first.restarted())
	assert.False(t, accepted())
	require.NoError(t, second.run(root, opts), "a node that was passed over catches up")
	assert.Equal(t, first.get("pki/sa.pub")+first.get("pki/sa.key"), second.get("pki/sa.pub")+second.get("pki/sa.key")+second.get(rootJournal))
}

func TestRootOnAControlPlaneAlone(t *testing.T) {
	w, ctx := newRootWorld(t, staticpod.APIServer), t.Context()
	cp := w.first
	assertReplaced := func(t *testing.T, root rotation.Root, leaf, oldKey string) {
		ca := must(pki.LoadCA(ctx, w.cluster.PKI, root.Name()))
		assert.Equal(t, []pki.Pin{w.state(root).Staying().Pin()}, ca.Pins())
		assert.NoError(t, ca.Check(must(pki.LoadPair(ctx, w.cluster.PKI, leaf)), pki.Request{}))
		assert.NotEqual(t, oldKey, cp.get("pki/"+pki.KeyFile(leaf)))
		assert.Empty(t, cp.get(rootJournal))
	}

	t.Run("it resumes after a kill at every write, with no restart", func(t *testing.T) {
		const root = rotation.FrontProxyCA
		for kill := 1; ; kill++ {
			opts, oldKey := freshKey(), cp.get("pki/front-proxy-client.key")
			cp.writesLeft = kill
			err := cp.run(root, opts)
			if cp.writesLeft = 0; err == nil {
				require.Greater(t, kill, 10)
				break
			}
			require.ErrorIs(t, err, errKilled)
			must(cp.plan(root, opts).Only("resume").Run(ctx))
			must(pki.LoadPair(ctx, w.cluster.PKI, pki.FrontProxyClient))
			must(pki.LoadPair(ctx, w.cluster.PKI, pki.FrontProxyCA))
			require.NoError(t, cp.run(root, opts), "after a kill at write %d", kill)
			assertReplaced(t, root, pki.FrontProxyClient, oldKey)
			assert.Equal(t, cp.get("pki/front-proxy-ca.crt"), w.authenticationEntry("requestheader-client-ca-file"))
		}
		assert.Empty(t, cp.restarted())
	})

	t.Run("it is abandoned from any stage but the last, with no key", func(t *testing.T) {
		const root = rotation.FrontProxyCA
		for _, stage := range rotation.Stages()[:3] {
			before, opts := cp.get("pki/front-proxy-ca.crt")+cp.get("pki/front-proxy-ca.key"), freshKey()
			_, err := cp.plan(root, opts).Skip(string(stage) + "/cluster").Run(ctx)
			require.ErrorAs(t, err, new(*cluster.WaitingError))
			require.Equal(t, stage, w.state(root).Stage)
			require.NoError(t, cp.run(root, rotate.RootOptions{Abandon: true}))
			assertReplaced(t, root, pki.FrontProxyClient, "")
			assert.Equal(t, before, cp.get("pki/front-proxy-ca.crt")+cp.get("pki/front-proxy-ca.key"))
			assert.ErrorIs(t, cp.run(root, opts), rotate.ErrAbandoned)
		}
	})

	t.Run("what is not the cluster's own is refused untouched", func(t *testing.T) {
		parent := must(pki.NewCA(pki.CAOptions{Name: "company", KeyType: pki.ECDSAP256}))
		child := must(pki.NewCA(pki.CAOptions{Name: "etcd-ca", Parent: parent, KeyType: pki.ECDSAP256}))
		for want, edit := range map[string]func(files store.Store){
			"etcd is external": func(files store.Store) { must(store.Delete(ctx, files, staticpod.DefaultManifestsDir+"/etcd.yaml")) },
			"ca.key is absent": func(files store.Store) { must(store.Delete(ctx, files, w.cluster.Dir+"/pki/etcd/ca.key")) },
			"--etcd-cafile": func(files store.Store) {
				must(staticpod.SetFlags(ctx, store.Sub(files, staticpod.DefaultManifestsDir), staticpod.APIServer, staticpod.Arg{Name: "etcd-cafile", Value: "/other.crt"}))
			},
			`must come from "company"`: func(files store.Store) {
				must(store.Put(ctx, files, w.cluster.Dir+"/pki/etcd/ca.crt", pki.EncodeCertificates(child.Bundle()...), store.Public))
				must(store.Put(ctx, files, w.cluster.Dir+"/pki/etcd/ca.key", must(pki.EncodeKey(child.Signer)), store.Private))
			},
		} {
			odd := *cp
			odd.Store = store.NewOverlay(cp.Store)
			edit(odd.Store)
			result, err := odd.plan(rotation.EtcdCA, freshKey()).Run(ctx)
			assert.ErrorIs(t, err, rotate.ErrCannotRotate)
			assert.ErrorContains(t, err, want)
			assert.Empty(t, result.Changes.Changed())
		}
	})

	t.Run("etcd restarts only to change what it trusts", func(t *testing.T) {
		oldKey := cp.get("pki/etcd/peer.key")
		require.NoError(t, cp.run(rotation.EtcdCA, freshKey()))
		assert.Equal(t, []string{apiServer, "etcd", apiServer, "etcd"}, cp.restarted())
		assertReplaced(t, rotation.EtcdCA, pki.EtcdPeer, oldKey)
	})
}
