//go:build linux

package scale_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/addon"
	"github.com/kubeboot/kubeboot/balancer"
	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/repair"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/controlplane"
	"github.com/kubeboot/kubeboot/diagnose"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/serving"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

func workerName(i int) string { return fmt.Sprintf("worker-%05d.eu-central-1.compute.internal", i) }

func workerAddress(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 18, byte(i / 250), byte(i%250 + 1)})
}

// registered returns a Node with as much in it as a kubelet reports.
func registered(name string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelOSStable: "linux"}}}
	for i := range 10 {
		node.Labels[fmt.Sprint("topology.example.com/label-", i)] = "value"
	}
	for _, kind := range []corev1.NodeConditionType{corev1.NodeReady, corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
			Type: kind, Status: corev1.ConditionTrue, Reason: "Kubelet" + string(kind), LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
		})
	}
	for i := range 30 {
		image := fmt.Sprint("registry.example.com/team/image-", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{image + "@sha256:" + strings.Repeat("ab", 32), image + ":v1.2.3"}})
	}
	node.Status.NodeInfo.KubeletVersion = clustertest.DefaultVersion
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}, {Type: corev1.NodeHostName, Address: name}}
	return node
}

// fleet is a cluster whose workers each have a Node, a kube-proxy and a request
// for a serving certificate.
type fleet struct {
	*world
	// These are copied, so that all have what the API server adds.
	worker *corev1.Node
	proxy  *corev1.Pod

	requests  []upsert.Object
	inventory serving.Inventory
}

func newFleet(b *testing.B) *fleet {
	f, ctx := &fleet{world: newWorld(b, staticpod.APIServer), inventory: serving.Inventory{}}, b.Context()
	core := f.Client.CoreV1()
	f.worker = must(core.Nodes().Create(ctx, registered(workerName(0)), metav1.CreateOptions{}))
	own := registered(controlPlaneName)
	own.Labels[kubelet.ControlPlaneLabel] = ""
	must(core.Nodes().Create(ctx, own, metav1.CreateOptions{}))

	must(addon.EnsureKubeProxy(ctx, f.Client, addon.Options{Endpoint: firstEndpoint}))
	set := must(f.Client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, addon.KubeProxyName, metav1.GetOptions{}))
	pod := &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
	pod.Name, pod.OwnerReferences = "kube-proxy", []metav1.OwnerReference{*metav1.NewControllerRef(set, corev1.SchemeGroupVersion.WithKind("DaemonSet"))}
	pod.OwnerReferences[0].APIVersion = "apps/v1"
	f.proxy = must(core.Pods(set.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))
	return f
}

func (f *fleet) grow(b *testing.B, size int) {
	from, key := len(f.requests), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	f.store(b, "minions", from, size, func(i int) upsert.Object {
		node := f.worker.DeepCopy()
		node.Name = workerName(i)
		node.Status.Addresses[0].Address, node.Status.Addresses[1].Address = workerAddress(i).String(), node.Name
		return node
	})
	f.store(b, "pods", from, size, func(i int) upsert.Object {
		pod := f.proxy.DeepCopy()
		pod.Name, pod.Spec.NodeName, pod.Status.Phase = fmt.Sprint("kube-proxy-", i), workerName(i), corev1.PodRunning
		return pod
	})
	for i := from; i < size; i++ {
		subject := pkix.Name{CommonName: "system:node:" + workerName(i), Organization: []string{token.NodesGroup}}
		der := must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
			Subject: subject, DNSNames: []string{workerName(i)}, IPAddresses: []net.IP{workerAddress(i).AsSlice()},
		}, key))
		f.inventory[workerName(i)] = []endpoint.Host{endpoint.HostOf(workerAddress(i))}
		f.requests = append(f.requests, &certificatesv1.CertificateSigningRequest{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("csr-", i), CreationTimestamp: metav1.Now()},
			Spec: certificatesv1.CertificateSigningRequestSpec{
				Request: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}), SignerName: certificatesv1.KubeletServingSignerName,
				Usages:   []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth},
				Username: subject.CommonName, Groups: subject.Organization,
			},
		})
	}
	// A list waits until the API server's caches have caught up.
	must(f.Client.CoreV1().Nodes().List(b.Context(), metav1.ListOptions{LabelSelector: "none"}))
	must(f.Client.CoreV1().Pods("").List(b.Context(), metav1.ListOptions{LabelSelector: "none"}))
}

// ask makes every worker's request pending.
func (f *fleet) ask(b *testing.B) {
	f.store(b, "certificatesigningrequests", 0, len(f.requests), func(i int) upsert.Object { return f.requests[i] })
	must(f.Client.CertificatesV1().CertificateSigningRequests().List(b.Context(), metav1.ListOptions{LabelSelector: "none"}))
}

func BenchmarkNodes(b *testing.B) {
	f := newFleet(b)
	node := f.node(b)
	host, to := node.host(), endpoint.MustParse("new.example:6443")
	atSizes(b, f.world, []int{5, 500, 5000}, func(s *series) {
		f.grow(b, s.size)
		waits := func(plan cluster.Plan) func(*testing.B) {
			return func(b *testing.B) {
				var waiting *cluster.WaitingError
				_, err := plan.Run(b.Context())
				require.ErrorAs(b, err, &waiting)
				require.Len(b, waiting.Nodes, s.size)
			}
		}

		approve := repair.ApproveServing(host, serving.Policy{Inventory: f.inventory})
		s.library("approve-serving", func(b *testing.B) {
			require.Len(b, must(approve.Run(b.Context())).Changes.Changed(), s.size)
		}, f.ask)
		s.library("approve-serving-dry-run", func(b *testing.B) {
			require.Len(b, must(approve.DryRun().Run(b.Context())).DryRun.Objects, s.size)
		}, f.ask)
		elsewhere := serving.Policy{Ranges: []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")}, NamePattern: `worker-\d+\..*`}
		s.library("approve-serving-refused", waits(repair.ApproveServing(host, elsewhere)), f.ask)

		s.library("doctor", func(b *testing.B) {
			// A fault of the node's own would spare it the cluster's checks.
			for _, finding := range must(diagnose.Examine(b.Context(), diagnose.Node{Machine: host.Machine, Runtime: node})) {
				require.Equal(b, diagnose.EndpointChangeUnfinished, finding.Cause, finding)
			}
		})
		s.library("control-plane-list", func(b *testing.B) {
			require.Len(b, must(controlplane.List(b.Context(), f.Client)), 1)
		})
		s.library("balancer-check", func(b *testing.B) {
			require.Len(b, must(balancer.Unmarked(b.Context(), f.Client, 0)), s.size+1)
		})
		s.library("endpoint-set", waits(repair.SetEndpoint(host, to)))
		s.library("endpoint-set-dry-run", waits(repair.SetEndpoint(host, endpoint.MustParse("other.example:6443")).DryRun()))
		s.library("endpoint-proxies", func(b *testing.B) {
			require.Len(b, must(addon.UnmovedKubeProxies(b.Context(), f.Client)), s.size)
		}, func(b *testing.B) { must(addon.MoveKubeProxy(b.Context(), f.Client, to)) })
		s.library("endpoint-search", func(b *testing.B) {
			must(repair.MentionQuery{Endpoint: firstEndpoint}.InCluster(b.Context(), f.Client))
		})
	})
}
