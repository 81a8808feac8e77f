package staticpod_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/staticpod"
)

func TestARepeatedArgumentIsEmittedOncePerValueInOrder(t *testing.T) {
	opts := options()
	opts.APIServer.Args = args("service-account-issuer=https://b.example.com", "v=2", "service-account-issuer=https://a.example.com")
	flags, err := staticpod.Flags(opts, staticpod.APIServer)
	require.NoError(t, err)
	assert.Equal(t, []string{"https://b.example.com", "https://a.example.com"}, flags.All("service-account-issuer"))
	assert.Equal(t, flags.Strings(), command(t, opts, staticpod.APIServer)[1:])
}

func TestAnEmptyValueReplacesTheDefault(t *testing.T) {
	opts := options()
	opts.APIServer.Args = args("enable_admission_plugins=")
	flags, err := staticpod.Flags(opts, staticpod.APIServer)
	require.NoError(t, err)
	assert.Equal(t, []string{""}, flags.All("enable-admission-plugins"))
}

func TestAnAuthorizationFileReplacesTheModes(t *testing.T) {
	opts := options()
	opts.APIServer.Args = args("authorization-config=/etc/kubernetes/authorization.yaml")
	assert.Empty(t, staticpod.ArgsOf(build(t, opts, staticpod.APIServer)).All("authorization-mode"))
}

func TestSubnetsKeepTheirOrder(t *testing.T) {
	opts := options()
	assert.Empty(t, staticpod.ArgsOf(build(t, opts, staticpod.ControllerManager)).All("allocate-node-cidrs"))
	opts.Network = endpoint.Network{
		Services: endpoint.MustParseSubnets("fd00:96::/112,10.96.0.0/16"), Pods: endpoint.MustParseSubnets("fd00:244::/56,10.244.0.0/16"),
	}
	assert.Subset(t, command(t, opts, staticpod.ControllerManager), []string{
		"--allocate-node-cidrs=true", "--cluster-cidr=fd00:244::/56,10.244.0.0/16", "--service-cluster-ip-range=fd00:96::/112,10.96.0.0/16",
	})
}

func TestAnIPv6AddressIsBracketedInEveryURL(t *testing.T) {
	opts := options()
	opts.Address = netip.MustParseAddr("2001:db8::2")
	etcd, apiServer := build(t, opts, staticpod.Etcd), build(t, opts, staticpod.APIServer)
	assert.Subset(t, etcd.Spec.Containers[0].Command, []string{
		"--advertise-client-urls=https://[2001:db8::2]:2379",
		"--listen-client-urls=https://[::1]:2379,https://[2001:db8::2]:2379",
		"--listen-peer-urls=https://[2001:db8::2]:2380",
		"--initial-advertise-peer-urls=https://[2001:db8::2]:2380",
		"--initial-cluster=cp-1=https://[2001:db8::2]:2380",
		"--listen-metrics-urls=http://[::1]:2381",
	})
	assert.Subset(t, apiServer.Spec.Containers[0].Command, []string{"--advertise-address=2001:db8::2", "--etcd-servers=https://[::1]:2379"})
	assert.Equal(t, "https://[2001:db8::2]:2379", etcd.Annotations[staticpod.EtcdClientURLsAnnotation])
	assert.Equal(t, "[2001:db8::2]:6443", apiServer.Annotations[staticpod.APIServerEndpointAnnotation])
	assert.Contains(t, probed(apiServer), "HTTPS 2001:db8::2 6443 /livez")
}

func TestEtcdOnLoopbackListensOnce(t *testing.T) {
	opts := options()
	opts.Address = netip.MustParseAddr("::ffff:127.0.0.1")
	assert.Contains(t, command(t, opts, staticpod.Etcd), "--listen-client-urls=https://127.0.0.1:2379")
}

func TestTheAPIServerFindsEtcdWhereItListens(t *testing.T) {
	for listening, want := range map[string]string{
		"https://0.0.0.0:4001":                            "https://127.0.0.1:4001",
		"https://192.0.2.10:4001,https://[::1]:4002":      "https://[::1]:4002",
		"unix:///run/etcd.sock,https://192.0.2.10:4001":   "https://192.0.2.10:4001",
		"https://127.0.0.1:2379,https://192.0.2.200:2379": "https://127.0.0.1:2379",
	} {
		opts := options()
		opts.Etcd.Args = args("listen-client-urls=" + listening)
		assert.Contains(t, command(t, opts, staticpod.APIServer), "--etcd-servers="+want)
	}
}

func TestANewEtcdClusterListsTheMemberAsItIsCalled(t *testing.T) {
	opts := options()
	opts.NodeName = " CP-1 "
	assert.Subset(t, command(t, opts, staticpod.Etcd), []string{"--name=cp-1", "--initial-cluster=cp-1=https://192.0.2.10:2380"})
	assert.NotContains(t, command(t, opts, staticpod.Etcd), "--initial-cluster-state=existing")

	opts.Etcd.Args = args("name=m1", "initial-advertise-peer-urls=https://127.0.0.1:4001,https://[::1]:4001")
	assert.Contains(t, command(t, opts, staticpod.Etcd), "--initial-cluster=m1=https://127.0.0.1:4001,m1=https://[::1]:4001")
}

func TestAJoiningMemberFindsItselfByPeerURL(t *testing.T) {
	opts := options()
	opts.Address = netip.MustParseAddr("2001:db8:0:1:e5f::1")
	first := staticpod.Peer{Name: "cp-0", URL: "https://192.0.2.9:2380"}
	own := staticpod.Peer{URL: "https://[2001:db8:0:1:0e5f::1]:2380"}
	opts.Etcd.InitialCluster = []staticpod.Peer{first, own, {URL: "https://192.0.2.11:2380"}}
	assert.Subset(t, command(t, opts, staticpod.Etcd), []string{
		"--initial-cluster=cp-0=https://192.0.2.9:2380,cp-1=https://[2001:db8:0:1:e5f::1]:2380,unstarted-2=https://192.0.2.11:2380",
		"--initial-cluster-state=existing",
	})

	for want, peers := range map[string][]staticpod.Peer{
		"lacks this member":    {first},
		`is called "cp-1" too`: {{Name: "cp-1", URL: first.URL}, own},
		`"a,b" holds`:          {{Name: "a,b", URL: first.URL}, own},
		"peer URL":             {{Name: "a", URL: "192.0.2.9:2380"}, own},
	} {
		opts.Etcd.InitialCluster = peers
		_, err := staticpod.Build(opts)
		assert.ErrorContains(t, err, want)
	}
}

func TestEtcdsFlagsFollowItsImage(t *testing.T) {
	for image, experimental := range map[string]bool{
		"example.com:5000/etcd:v3.5.21": true, "example.com/etcd:3.5.21-0@sha256:0123": true, "example.com:3/etcd": false, "etcd:3.7.0": false,
	} {
		opts := options()
		opts.Etcd.Image = image
		assert.Equal(t, experimental, strings.Contains(strings.Join(command(t, opts, staticpod.Etcd), " "), "experimental"), image)
	}
}

func TestEtcdsDataIsAlwaysOnAVolume(t *testing.T) {
	for dir, want := range map[string]string{"/var/lib/etcd/a": "/var/lib/etcd", "/var/lib/etcd-restored": "/var/lib/etcd-restored"} {
		opts := options()
		opts.Etcd.Args = args("data-dir=" + dir)
		assert.Equal(t, want+":"+want, mounts(build(t, opts, staticpod.Etcd))["etcd-data"])
	}
}

func TestExternalEtcd(t *testing.T) {
	opts := options()
	opts.Etcd.External = &staticpod.ExternalEtcd{
		Endpoints: []string{"https://a.example.com:2379", " https://[2001:db8::5]:2379"},
		CAFile:    "/etc/kubernetes/pki-etcd/ca.crt", CertFile: "/etc/etcd/client.crt", KeyFile: "/etc/etcd/private/client.key",
	}
	pods, err := staticpod.Build(opts)
	require.NoError(t, err)
	require.Len(t, pods, 3)
	assert.Subset(t, pods[0].Spec.Containers[0].Command, []string{
		"--etcd-servers=https://a.example.com:2379,https://[2001:db8::5]:2379", "--etcd-keyfile=/etc/etcd/private/client.key",
	})
	assert.Subset(t, mounts(pods[0]), map[string]string{
		"etcd-certs-0": "/etc/etcd:/etc/etcd", "etcd-certs-1": "/etc/kubernetes/pki-etcd:/etc/kubernetes/pki-etcd",
	})
	assert.Len(t, mounts(pods[0]), 4)
	_, err = staticpod.Build(opts, staticpod.Etcd)
	assert.ErrorContains(t, err, "runs no etcd")

	opts.Etcd.External = &staticpod.ExternalEtcd{Endpoints: []string{"http://127.0.0.1:2379"}}
	assert.Empty(t, staticpod.ArgsOf(build(t, opts, staticpod.APIServer)).All("etcd-cafile"))
}

func TestArgsOfReadsAHandWrittenPod(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "etcd"}, Spec: corev1.PodSpec{Containers: []corev1.Container{
		{Name: "sidecar", Command: []string{"proxy", "--data-dir=/tmp"}},
		{Name: "etcd", Command: []string{"etcd", "--data-dir", "/data"}, Args: []string{"--debug", "-name=a=b"}},
	}}}
	assert.Equal(t, staticpod.Args(args("data-dir=/data", "debug=true", "name=a=b")), staticpod.ArgsOf(pod))
	assert.Empty(t, staticpod.ArgsOf(&corev1.Pod{}))
}
