package tenant_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"log"
	"net"
	"net/netip"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/cluster/tenant"
	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/selfhosted"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
)

func ExampleNew() {
	cfg, err := kubeadmconfig.Parse([]byte(`
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
controlPlaneEndpoint: 192.0.2.1:30443
etcd: {external: {endpoints: ["unix:///run/kine/kine.sock"]}}`))
	if err != nil {
		log.Fatal(err)
	}
	blue, err := tenant.New("tenants", "blue", cfg)
	if err != nil {
		log.Fatal(err)
	}
	server, err := selfhosted.Define(blue.Options, staticpod.APIServer)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(server.Args.All("etcd-servers"), server.Args.All("secure-port"))
	// Output: [unix:///run/kine/kine.sock] [30443]
}

func config(at endpoint.Endpoint) *kubeadmconfig.Config {
	return &kubeadmconfig.Config{
		Init:    &kubeadmconfig.InitConfiguration{LocalAPIEndpoint: kubeadmconfig.APIEndpoint{AdvertiseAddress: netip.MustParseAddr("192.0.2.1")}},
		Cluster: &kubeadmconfig.ClusterConfiguration{KubernetesVersion: "v1.34.3", ControlPlaneEndpoint: at},
	}
}

func TestNewRefusesWhatATenantCannotHave(t *testing.T) {
	for message, edit := range map[string]func(*kubeadmconfig.Config){
		"controlPlaneEndpoint": func(c *kubeadmconfig.Config) { c.Cluster.ControlPlaneEndpoint = endpoint.Endpoint{} },
		"kubernetesVersion":    func(c *kubeadmconfig.Config) { c.Cluster.KubernetesVersion = "" },
		"advertiseAddress":     func(c *kubeadmconfig.Config) { c.Init = nil },
		"no disk":              func(c *kubeadmconfig.Config) { c.Init.Patches = &kubeadmconfig.Patches{Directory: "/patches"} },
		"generated": func(c *kubeadmconfig.Config) {
			c.Init.BootstrapTokens = []kubeadmconfig.BootstrapToken{{Token: token.Generate()}}
		},
	} {
		cfg := config(endpoint.MustParse("blue.example.com:6443"))
		edit(cfg)
		_, err := tenant.New("tenants", "blue", cfg)
		assert.ErrorIs(t, err, kubeadmconfig.ErrInvalid, message)
		assert.ErrorContains(t, err, message)
	}
}

func TestAConfigurationCannotReachIntoTheHostingCluster(t *testing.T) {
	for _, component := range []string{"etcd: {local: {%s}}", "apiServer: {%s}", "controllerManager: {%s}", "scheduler: {%s}"} {
		for setting, refusal := range map[string]string{
			"extraEnvs: [{name: A, valueFrom: {secretKeyRef: {name: green-ca, key: tls.key}}}]": "cannot read Secrets",
			"extraEnvs: [{name: A, valueFrom: {configMapKeyRef: {name: other, key: a}}}]":       "cannot read Secrets",
			"extraVolumes: [{name: a, hostPath: /etc, mountPath: /host}]":                       "(?i)extra ?volumes",
		} {
			cfg, err := kubeadmconfig.Parse(fmt.Appendf(nil,
				"{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, kubernetesVersion: v1.34.3, controlPlaneEndpoint: '192.0.2.1:6443', "+component+"}", setting))
			if err == nil {
				blue, newErr := tenant.New("tenants", "blue", cfg)
				require.NoError(t, newErr)
				_, err = selfhosted.Define(blue.Options, staticpod.APIServer)
			}
			assert.Regexp(t, refusal, err, component)
		}
	}
}

func TestOpenContactsTheTenantOnlyWhenThereIsSomethingToDo(t *testing.T) {
	ctx, server := t.Context(), clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	credentials, invitation, cfg, now := server.PKI, &store.Memory{}, config(server.Endpoint), time.Now()
	_, err := kubeconfig.Ensure(ctx, credentials, server.CA, kubeconfig.Options{}, server.Kubeconfigs[1])
	require.NoError(t, err)
	var dialled atomic.Bool
	var patches []staticpod.Patch
	try := func() (store.Changes, error) {
		blue, err := tenant.New("tenants", "blue", cfg)
		require.NoError(t, err)
		dialled.Store(false)
		blue.Components.Patches = patches
		blue.Certificates.Now = func() time.Time { return now }
		blue.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			dialled.Store(true)
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		return blue.Open(ctx, credentials, invitation)
	}
	open := func(dials bool) (token.Token, time.Time) {
		t.Helper()
		changes, err := try()
		require.NoError(t, err)
		assert.Equal(t, dials, dialled.Load())
		data, err := invitation.Read(ctx, tenant.TokenFile)
		require.NoError(t, err)
		bearer, err := token.Parse(string(data))
		require.NoError(t, err)
		_, err = discovery.Fetch(ctx, server.Endpoint, bearer, discovery.Options{Pins: server.CA.Pins()})
		require.NoError(t, err)
		return bearer, changes.Due()
	}
	proxy := func() error {
		_, err := server.Client.AppsV1().DaemonSets("kube-system").Get(ctx, "kube-proxy", metav1.GetOptions{})
		return err
	}

	cfg.Cluster.Proxy.Disabled, cfg.Init.BootstrapTokens = true, []kubeadmconfig.BootstrapToken{}
	first, due := open(true)
	assert.WithinDuration(t, now.Add(12*time.Hour), due, time.Second)
	assert.True(t, apierrors.IsNotFound(proxy()))
	open(false)

	cfg.Cluster.Proxy.Disabled, now = false, now.Add(11*time.Hour)
	same, stillDue := open(true)
	assert.Equal(t, first, same, "a new setting needs no new token")
	assert.WithinDuration(t, due, stillDue, 0, "and does not put off the next")
	assert.NoError(t, proxy())

	patches = []staticpod.Patch{{Target: staticpod.CoreDNSDeployment, Data: []byte("metadata: {labels: {patched: now}}")}}
	open(true)
	dns, err := server.Client.AppsV1().Deployments("kube-system").Get(ctx, "coredns", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "now", dns.Labels["patched"])

	require.NoError(t, invitation.Remove(ctx, tenant.CommandFile))
	open(true)
	now = due
	second, _ := open(true)
	assert.NotEqual(t, first, second)
	open(false)

	_, err = token.Delete(ctx, server.Client, second.ID())
	require.NoError(t, err)
	patches = nil
	third, _ := open(true)
	assert.NotEqual(t, second.ID(), third.ID(), "a revoked token does not come back")

	require.NoError(t, invitation.Write(ctx, "kubeboot.json", []byte("torn"), store.Private))
	open(true)
	require.NoError(t, invitation.Write(ctx, "kubeboot.json", []byte(`{"format": 2, "due": []}`), store.Private))
	_, err = try()
	assert.ErrorContains(t, err, "use a newer kubeboot")

	ran := filepath.Join(t.TempDir(), "ran")
	require.NoError(t, invitation.Remove(ctx, "kubeboot.json"))
	require.NoError(t, credentials.Write(ctx, kubeconfig.SuperAdminFile, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: a,
  contexts: [{name: a, context: {cluster: a, user: a}}], clusters: [{name: a, cluster: {server: %q, certificate-authority-data: %s}}],
  users: [{name: a, user: {exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: touch, args: [%q]}}}]}`,
		server.Endpoint.URL(), base64.StdEncoding.EncodeToString(pki.EncodeCertificates(server.CA.Cert)), ran), store.Private))
	_, err = try()
	assert.ErrorContains(t, err, "system:anonymous")
	assert.NoFileExists(t, ran, "a stored kubeconfig runs no program")
}
